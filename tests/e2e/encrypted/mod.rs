//! TLS listeners, and upstreams over TLS, HTTPS and QUIC.

mod authority;
mod http1;
mod listeners;
mod server;
mod upstreams;
