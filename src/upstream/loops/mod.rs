//! Loop detection.
//!
//! A query that comes back while it is still pending raises a [`Suspicion`]. The [`Prober`] then
//! sends the upstream a probe with a name of its own, and a loop is proved when that probe returns
//! (`Prober::on_returned_probe`). The verdict is published on the route, where the forwarder reads it.

mod active_loop;
mod explain;
pub mod foreign_probes;
pub mod prober;
mod report;
mod suspicion;

pub use explain::Explanation;
pub use prober::Arrival;
pub use suspicion::Suspicion;
