//! Runs a query through the plugins of its server block. It knows no particular plugin.

pub mod block;
pub mod listener;
mod pending_query;
mod step;

pub use listener::Listener;
pub use pending_query::{ChainResult, PendingQuery, Waiting};
pub use step::{Client, Failure, Outcome, Plugin, Request, Resume, ServerZone, Step};
