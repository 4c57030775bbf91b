//! Where queries go: sources of upstreams, their health, loop verdicts and transports.

pub mod address;
pub mod override_file;
pub mod resolv_conf;
pub mod transport;
