//! Passing the caches to a successor, a frame at a time.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{InForce, STREAM_TIMEOUT, clock};
use crate::cache::snapshot::Reader;
use crate::plugins::cache::transfer::{self, Purpose};
use crate::server::control::{self, Request};
use crate::support::log;
use crate::support::state_dir::StateDir;

/// After this long the successor serves anyway, well before its predecessor would give up on it.
pub const LIMIT: Duration = Duration::from_secs(20);

/// The successor reports any failure, as a snapshot that is cut short.
pub fn send(stream: UnixStream, caches: &InForce) {
    let _ = transfer::export(&caches.views(), Purpose::HandOver, clock::now(), stream);
}

/// Says whether all went well.
pub fn receive(state: &StateDir, caches: &InForce) -> bool {
    let received = try_receive(state, caches);
    match &received {
        Ok(0) => {}
        Ok(entries) => log::info!("plugin/cache: took over {entries} entries"),
        Err(error) => log::warning!("plugin/cache: cannot take over the whole cache: {error:#}"),
    }
    received.is_ok()
}

fn try_receive(state: &StateDir, caches: &InForce) -> Result<usize> {
    if caches.handles().is_empty() {
        return Ok(0);
    }
    let stream = control::send(state, &Request::CacheSnapshot, STREAM_TIMEOUT)?;
    let (reader, stamp) = Reader::new(stream.context("the old daemon has gone")?)?;
    let views = caches.views();
    let elapsed = clock::now().since(stamp).context("the clock has been set back")?;
    let imported = transfer::import(&views, Purpose::HandOver, reader, elapsed);
    imported.error.map_or(Ok(imported.entries), |error| Err(error.into()))
}
