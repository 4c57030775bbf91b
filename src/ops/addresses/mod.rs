//! Keeping a cluster's addresses out of trouble: `unloop cidr` and `unloop reserve`.

pub mod plan;
pub mod reservation;
