//! System calls, above all UDP in batches. This is the only module with `unsafe` code.

#[cfg(test)]
#[allow(unsafe_code)]
pub mod allocations;
mod batch;
#[allow(unsafe_code)]
mod heap;
#[allow(unsafe_code)]
mod inherited;
#[allow(unsafe_code)]
mod linux;
#[allow(unsafe_code)]
mod orphan;
#[allow(unsafe_code)]
mod prefetch;
#[allow(unsafe_code)]
mod readable;
#[cfg(feature = "kernel-cache")]
#[allow(unsafe_code)]
mod tcx;

pub use batch::{Datagram, Queued, RecvBatch, ReplyAddr, SendBatch};
pub use heap::{fix_heap_thresholds, trim_heap, unused_heap};
pub use inherited::take_passed_descriptors;
pub use linux::{can_segment, is_out_of_descriptors, report_destinations, send};
pub use orphan::run_as_orphan;
pub use prefetch::prefetch;
pub use readable::watch_readable;
#[cfg(feature = "kernel-cache")]
pub use tcx::attach_at_ingress;

/// The most datagrams that one system call moves.
pub const BATCH: usize = 64;
