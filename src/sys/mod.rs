//! System calls, above all UDP in batches. This is the only module with `unsafe` code.
//!
//! Linux moves a whole batch per system call. Elsewhere the same API takes one call per datagram.

#[cfg(test)]
#[allow(unsafe_code)]
pub mod allocations;
mod batch;
#[allow(unsafe_code)]
mod heap;
#[allow(unsafe_code)]
mod inherited;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod linux;
#[allow(unsafe_code)]
mod orphan;
#[cfg(any(not(target_os = "linux"), test))]
mod portable;
#[allow(unsafe_code)]
mod prefetch;
#[allow(unsafe_code)]
mod readable;
mod sockets;

pub use batch::{Datagram, Queued, RecvBatch, ReplyAddr, SendBatch};
pub use heap::{fix_heap_thresholds, trim_heap, unused_heap};
pub use inherited::take_passed_descriptors;
#[cfg(target_os = "linux")]
use linux as platform;
pub use orphan::run_as_orphan;
pub use platform::{can_segment, report_destinations, send};
#[cfg(not(target_os = "linux"))]
use portable as platform;
pub use prefetch::prefetch;
pub use readable::watch_readable;
pub use sockets::{interface_index, is_out_of_descriptors, limit_unsent, udp_socket};

/// The most datagrams that one system call moves.
pub const BATCH: usize = 64;
