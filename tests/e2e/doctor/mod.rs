//! `doctor`, `cidr` and `reserve`, against host trees, loopback servers and a real API server.

mod cidr;
mod files;
mod host;
mod live;
mod manifests;
mod ordinary_user;
mod pod_network;
#[cfg(feature = "kubernetes")]
mod with_cluster;
