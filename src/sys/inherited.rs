//! The descriptors that systemd passes to a service.

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Once;

/// Only the first call returns any.
pub fn take_passed_descriptors() -> Vec<OwnedFd> {
    static TAKEN: Once = Once::new();
    let mut descriptors = Vec::new();
    TAKEN.call_once(|| {
        // SAFETY: `listen_fds` has checked that these are open, and were passed to this very
        // process. Nothing else in it knows of them, and they are taken only once.
        let own = |raw| unsafe { OwnedFd::from_raw_fd(raw) };
        descriptors.extend(sd_notify::listen_fds().into_iter().flatten().map(own));
    });
    descriptors
}
