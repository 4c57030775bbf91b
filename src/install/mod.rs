//! Wiring unloop into a host.

pub mod paths;
