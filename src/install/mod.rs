//! Wiring unloop into a host.
