//! Preventing address conflicts in a cluster: `unloop cidr` and `unloop reserve`.

pub mod plan;
pub mod reservation;
