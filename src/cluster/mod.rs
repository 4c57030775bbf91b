//! The Kubernetes client and its watches.
//!
//! A [`Mirror`] is a live, indexed copy of one kind of object, cut down to what DNS needs. The
//! `kubernetes` directive answers from up to four, and [`ServiceEndpoints`] follows one.

use std::path::PathBuf;

cfg_select! {
    feature = "kubernetes" => {
        mod access;
        mod api_server;
        mod connection;
        mod endpoints;
        mod indexes;
        mod label;
        mod locate;
        mod mirror;
        mod objects;
        mod port_group;
        mod refusal;
        mod retry_after;
        mod saved;
        mod watch;

        pub use access::{Access, Certificates};
        pub use api_server::{ApiServer, Limits};
        pub use endpoints::ServiceEndpoints;
        pub use indexes::{Namespaces, Pods, Services, Slices};
        pub use label::{Label, undash};
        pub use locate::resolve_through;
        pub use mirror::{Index, Mirror, Progress, Selection};
        pub use objects::{Port, Service, ServiceKind, ServiceName, Slice};
        pub use port_group::{Member, PortGroup};
    }
    _ => {
        mod absent;

        pub use absent::{NOT_BUILT, ServiceEndpoints, resolve_through};
    }
}

/// What a `k8s://` upstream names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
    pub kubeconfig: Option<PathBuf>,
}
