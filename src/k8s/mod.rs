//! The Kubernetes client and its watches.
//!
//! A [`Mirror`] is a live, indexed copy of one kind of object, cut down to what DNS needs. The
//! `kubernetes` directive answers from up to four, and [`ServiceEndpoints`] follows one.

mod access;
mod api_server;
mod connection;
mod endpoints;
mod indexes;
mod label;
mod objects;
mod port_group;
mod reflector;
mod refusal;
mod resolve_api_host;
mod retry_after;
mod saved;
mod service_ref;
mod watch;

pub use access::{Access, Certificates};
pub use api_server::{ApiServer, Limits};
pub use endpoints::ServiceEndpoints;
pub use indexes::{Namespaces, Pods, Services, Slices};
pub use label::{Label, undash};
pub use objects::{Port, Service, ServiceKind, ServiceName, Slice};
pub use port_group::{Member, PortGroup};
pub use reflector::{Index, Mirror, Progress, Selection};
pub use resolve_api_host::resolve_through;
pub use service_ref::ServiceRef;
