//! System calls, above all UDP in batches. This is the only module with `unsafe` code.
//!
//! Linux moves a whole batch per system call. Elsewhere the same API takes one call per datagram.

mod batch;
mod bundle;
#[allow(unsafe_code)]
mod heap;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod linux;
#[allow(unsafe_code)]
mod memory;
#[cfg(any(not(target_os = "linux"), test))]
mod portable;
#[allow(unsafe_code)]
mod readable;
mod sockets;

pub use batch::{Datagram, RecvBatch, ReplyAddr, SendBatch};
pub use bundle::Bundled;
pub use heap::{fix_heap_thresholds, trim_heap, unused_heap};
#[cfg(target_os = "linux")]
use linux as platform;
pub use memory::{prefetch, release_startup_pages};
pub use platform::report_destinations;
#[cfg(not(target_os = "linux"))]
use portable as platform;
pub use readable::watch_readable;
pub use sockets::{interface_index, is_out_of_descriptors, limit_unsent, udp_socket};

/// The most datagrams that one system call moves.
pub const BATCH: usize = 64;
