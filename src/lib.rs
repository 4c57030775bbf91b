//! A DNS forwarder that runs CoreDNS Corefiles and routes around forwarding loops.
//!
//! The product is the `unloop` binary; [`run`] is its entry point. `docs/architecture.md` maps the
//! modules, and `tests/import_order.rs` holds the order in which they may import each other.

#[cfg(not(target_os = "linux"))]
compile_error!("unloop runs only on Linux");

mod cache;
mod chain;
mod cli;
mod config;
mod corefile;
mod dns;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg_attr(not(feature = "kubernetes"), path = "k8s/absent.rs")]
mod k8s;
mod ops;
mod plugins;
mod server;
mod support;
mod sys;
mod upstream;

pub use cli::run;
