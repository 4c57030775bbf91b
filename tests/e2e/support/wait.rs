//! Waiting for a condition rather than for the clock.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// How long a test waits for something that must happen. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls until `attempt` yields a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let last_try = start.elapsed() > TIMEOUT;
        if let Some(value) = attempt() {
            return value;
        }
        assert!(!last_try, "gave up waiting for {what}");
        sleep(POLL_INTERVAL);
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Runs `check` again and again for `period`, to show that something does not change.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < period {
        check();
        sleep(5 * POLL_INTERVAL);
    }
    check();
}

/// Holds a mock's replies back until the test lets them go.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    /// Blocks until the gate is open, or until any test that waits for it must have failed.
    pub fn wait(&self) {
        self.0.1.wait_while_for(&mut self.0.0.lock(), |open| !*open, 3 * TIMEOUT);
    }
}
