//! Listeners and upstreams over TLS, HTTPS and QUIC.

pub mod authority;
mod connection_memory;
mod http1;
mod https_listener;
mod listeners;
mod quic_listener;
mod real_clients;
mod server;
mod stream_clients;
mod stream_listeners;
mod upstreams;
