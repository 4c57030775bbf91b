//! The daemon: process life, listeners and workers.

pub mod control;
mod http;
pub mod status;
