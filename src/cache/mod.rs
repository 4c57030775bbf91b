//! Stored replies: their layout, their lifetimes and eviction. The caller supplies the time.

mod cpu_cache;
pub mod entry;
pub mod lifetime;
pub mod store;

pub use cpu_cache::Hint;
pub use store::{Partition, Store};
