//! A DNS forwarder that runs CoreDNS Corefiles and routes around forwarding loops.
//!
//! The product is the `unloop` binary; [`run`] is its entry point. `docs/architecture.md` maps the
//! modules, which are listed here from the top down: none imports from one above it.

mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;

mod doctor;
mod install;

mod addresses;

mod survey;

mod host;

mod server;

mod plugins;

mod upstream;

mod cluster;

mod corefile;

mod framed;
mod log;
mod lookup;
mod metrics;
mod state_dir;
mod sys;
mod task;
mod tls;
mod watch;
mod wire;

pub use cli::run;
