//! Turns INT and TERM into an error, so that `Drop` ends the children and removes temporary files.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::select;
use tokio::signal::unix::{SignalKind, signal};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn watch() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _entered = runtime.enter();
    let mut int = signal(SignalKind::interrupt())?;
    let mut term = signal(SignalKind::terminate())?;
    thread::spawn(move || {
        runtime.block_on(select(Box::pin(int.recv()), Box::pin(term.recv())));
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

pub fn sleep(duration: Duration) -> Result<()> {
    sleep_until(Instant::now() + duration)
}

pub fn sleep_until(end: Instant) -> Result<()> {
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        check()?;
        thread::sleep(left.min(Duration::from_millis(100)));
    }
    Ok(())
}

/// Polls for a condition, and says how long it took to come true.
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<Duration> {
    const TIMEOUT: Duration = Duration::from_secs(60);
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() > TIMEOUT {
            bail!("timed out after {TIMEOUT:?}, waiting until {what}");
        }
        // The pause grows with the wait, so the error stays near 2%.
        sleep(start.elapsed() / 50 + Duration::from_micros(100))?;
    }
    Ok(start.elapsed())
}
