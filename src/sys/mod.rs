//! System calls, above all UDP in batches. This is the only module with `unsafe` code.

#[cfg(test)]
#[allow(unsafe_code)]
pub mod allocations;
mod batch;
#[allow(unsafe_code)]
mod heap;
#[allow(unsafe_code)]
mod linux;
#[allow(unsafe_code)]
mod prefetch;
#[allow(unsafe_code)]
mod readable;
mod sockets;

pub use batch::{Datagram, Queued, RecvBatch, ReplyAddr, SendBatch};
pub use heap::{fix_heap_thresholds, trim_heap, unused_heap};
pub use linux::{can_segment, report_destinations, send};
pub use prefetch::prefetch;
pub use readable::watch_readable;
pub use sockets::{interface_index, is_out_of_descriptors, udp_socket};

/// The most datagrams that one system call moves.
pub const BATCH: usize = 64;
