//! Counters that cost a worker one plain add, and are summed when they are scraped.
//!
//! Each module describes its metrics as [`Family`] constants, and is given the [`Registry`] that
//! holds their series. Look series up while loading a configuration
//! and keep the handles: a lookup takes a lock, counting does not.

mod cells;
mod exposition;
mod family;
mod process;
mod series;

pub use cells::claim_stripe;
pub use exposition::{CONTENT_TYPE, render};
pub use family::{Family, Info, Registry};
pub use series::{Buckets, Counter, Gauge, Histogram, SIZE_BUCKETS, TIME_BUCKETS};
