//! The directives, each in a module of its name. `common/` has code that several share.

pub mod acl;
pub mod any;
pub mod autopath;
pub mod bind;
pub mod bufsize;
pub mod cache;
pub mod cancel;
pub mod chaos;
pub mod common;
pub mod debug;
pub mod errors;
pub mod file;
pub mod forward;
pub mod header;
pub mod health;
pub mod hosts;
pub mod kernel_cache;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/absent.rs")]
pub mod kubernetes;
pub mod loadbalance;
pub mod local;
pub mod log;
pub mod loops;
pub mod minimal;
pub mod multisocket;
pub mod nsid;
pub mod pprof;
pub mod prometheus;
pub mod ready;
pub mod reload;
pub mod rewrite;
pub mod root;
pub mod template;
pub mod timeouts;
pub mod tls;
pub mod whoami;

pub use cache::cache_totals;
pub use common::settings::{BlockSettings, Readiness, ReadyMode};
pub use common::setup::{Mode, ReloadState, Setup};
