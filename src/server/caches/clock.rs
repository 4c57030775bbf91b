//! Reading the clocks that date a snapshot.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::cache::snapshot::Stamp;

/// It runs on while the host is suspended.
#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;

static BOOT: LazyLock<Option<u128>> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).ok()
});

pub fn now() -> Stamp {
    Stamp {
        boot: *BOOT,
        since_boot: Duration::try_from(clock_gettime(SINCE_BOOT)).unwrap_or_default(),
        since_1970: UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}
