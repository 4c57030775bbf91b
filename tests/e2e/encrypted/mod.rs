//! TLS listeners, and upstreams over TLS, HTTPS and QUIC.

pub mod authority;
mod connection_memory;
mod http1;
mod listeners;
mod server;
mod upstreams;
