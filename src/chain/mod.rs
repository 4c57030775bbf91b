//! Runs a query through the plugins of its server block. It knows no particular plugin.

mod block;
mod failure;
mod listener;
mod pending_query;
mod skipping;
mod step;
mod tracing;
mod views;

pub use block::{Block, BlockOptions, ForwardingTap, PluginLabel, ViewFilter};
pub use failure::Failure;
pub use listener::{Listener, OnRefused, StreamLimits, Timeouts, ZoneHandler};
pub use pending_query::{ChainResult, PendingQuery, Waiting};
pub use skipping::{
    ChangingNetworks, ClientRule, ClientSet, Offload, SetsTerms, ShuffledSet, Skipping, Terms,
};
pub use step::{Client, Outcome, Plugin, Request, Resume, ServerZone, Step};
