//! The real binary against real sockets. Tests that need root or other programs are `#[ignore]`d.

#[cfg(feature = "kubernetes")]
mod cluster;
mod support;

mod answers;
mod doctor;
mod encrypted;
mod faults;
mod forwarding;
mod inputs;
mod install;
#[cfg(feature = "kernel-cache")]
mod kernel_cache;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/absent.rs")]
mod kubernetes;
mod loops;
mod node_cache;
mod operations;
mod serving;
