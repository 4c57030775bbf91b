//! Stored replies: their layout, lifetimes, eviction and snapshots. The caller supplies the time.

mod cpu_cache;
pub mod entry;
pub mod lifetime;
pub mod snapshot;
pub mod store;

pub use cpu_cache::Hint;
pub use store::{Partition, Store, Watcher};
