//! Returning freed memory to the system after a burst.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::support::task::Task;
use crate::sys;

const PERIOD: Duration = Duration::from_secs(3);
/// Checks go on for this long after the last query, because pending ones have yet to time out.
const QUIET_AFTER: Duration = Duration::from_secs(15);
/// Reloads and lists from a cluster free memory too.
const QUIET_PERIOD: Duration = Duration::from_secs(60);
/// Less than this is likely to be needed again.
const WORTH_RETURNING: isize = 1 << 20;
/// A check locks each thread's heap in turn. The next waits so many times as long as it took, which
/// keeps a large and fragmented heap from slowing the workers.
const PAUSE_FACTOR: u32 = 200;
const URGENT_PAUSE_FACTOR: u32 = 10;

static HAS_BEEN_ACTIVE: AtomicBool = AtomicBool::new(false);
static BECAME_ACTIVE: Notify = Notify::const_new();
static URGENT: Notify = Notify::const_new();

/// Notes that clients are being served. It is cheap: usually it only reads a flag.
#[inline]
pub fn note_activity() {
    if !HAS_BEEN_ACTIVE.load(Relaxed) {
        HAS_BEEN_ACTIVE.store(true, Relaxed);
        BECAME_ACTIVE.notify_one();
    }
}

/// Asks for the next check to come early. Each thread has a heap of its own, so memory that one
/// worker has freed is of no use to the next, and a flood could otherwise fill them all in turn.
pub fn check_soon() {
    note_activity();
    URGENT.notify_one();
}

/// Call it before any worker starts.
pub fn keep_trimmed() -> Task {
    sys::fix_heap_thresholds();
    let Some(mut floor) = sys::unused_heap() else { return Task::default() };
    Task::spawn(async move {
        let (mut last_active, mut took) = (Instant::now(), Duration::ZERO);
        loop {
            if HAS_BEEN_ACTIVE.swap(false, Relaxed) {
                last_active = Instant::now();
            } else if last_active.elapsed() > QUIET_AFTER {
                let _ = timeout(QUIET_PERIOD, BECAME_ACTIVE.notified()).await;
            }
            let pause = (took * PAUSE_FACTOR).clamp(PERIOD, QUIET_AFTER);
            if timeout(pause, URGENT.notified()).await.is_ok() {
                sleep(PERIOD.min(took * URGENT_PAUSE_FACTOR)).await;
            }
            let started = Instant::now();
            floor = trim_above(floor).unwrap_or(floor);
            took = started.elapsed();
        }
    })
}

/// `floor` is the unused memory that the last trim could not return. Returns the new floor.
fn trim_above(floor: isize) -> Option<isize> {
    let unused = sys::unused_heap()?;
    if unused - floor <= WORTH_RETURNING {
        return Some(floor.min(unused));
    }
    sys::trim_heap();
    sys::unused_heap()
}
