//! The ways to carry a query to one upstream.

pub mod dial;
pub mod doh;
pub mod doq;
mod multiplex;
