//! The Kubernetes client and its watches.
//!
//! Every request goes through `client`. Commands use it as a [`BlockingClient`].
//!
//! A [`Reflector`] is a live, indexed copy of one kind of object, cut down to what DNS needs. The
//! `kubernetes` directive answers from up to four, and [`ServiceEndpoints`] follows one.

mod access;
mod api_server;
mod blocking;
mod client;
mod config_map;
mod connector;
mod context;
mod endpoints;
mod indexes;
mod label;
mod list_watch;
mod objects;
mod override_key;
mod port_group;
mod reflector;
mod refusal;
mod retry_after;
mod saved;
mod service_ref;

pub use access::{Access, Certificates};
pub use api_server::{ApiServer, Limits};
pub use blocking::BlockingClient;
pub use config_map::OverrideConfigMap;
pub use context::ApiContext;
pub use endpoints::ServiceEndpoints;
pub use indexes::{NamedPods, Namespaces, Pods, Services, Slices};
pub use label::{Label, undash};
pub use objects::{ExternalTarget, Port, Service, ServiceKind, ServiceName, Slice};
pub use override_key::{
    KeyError, Keys, OVERRIDE_KEY, OVERRIDE_NAME, OVERRIDE_NAMESPACE, override_in,
};
pub use port_group::{Member, PortGroup};
pub use reflector::{Index, Progress, Reflector, Selection};
pub use service_ref::ServiceRef;
