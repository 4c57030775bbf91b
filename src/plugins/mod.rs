//! What a Corefile means: block selection, the fixed chain, and one module per directive.

mod block;
mod common;
mod config;
mod directives;
mod listener;
mod placement;
mod settings;
mod setup;
#[cfg(test)]
mod simulation;
mod step;
mod traversal;

mod acl;
mod any;
mod autopath;
mod bind;
mod bufsize;
mod cache;
mod cancel;
mod chaos;
mod debug;
mod errors;
mod file;
mod fixed_hosts;
mod forward;
mod header;
mod health;
mod hosts;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/absent.rs")]
mod kubernetes;
mod loadbalance;
mod local;
mod loops;
mod minimal;
mod multisocket;
mod nsid;
mod pprof;
mod prometheus;
mod query_log;
mod ready;
mod reload;
mod rewrite;
mod root;
mod template;
mod timeouts;
mod tls;
mod whoami;

pub use cache::cache_totals;
pub use config::{Config, Loading};
pub use directives::directive_names;
#[cfg(fuzzing)]
pub use hosts::fuzz as fuzz_hosts;
pub use listener::Listener;
pub use settings::{BlockSettings, Monitor, Readiness, Timeouts};
pub use setup::{Carried, Mode, Setup};
pub use step::{Client, Failure, Outcome, Place, Plugin, Request, Resume, Step};
pub use traversal::{Served, Traversal, Waiting};
