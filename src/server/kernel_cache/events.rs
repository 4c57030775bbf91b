//! What the program reports: hits, which the daemon counts, and queries that it had no entry for.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use tokio::io::unix::AsyncFd;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::clock::Clock;
use super::layout::{Event, Outcome};
use super::mirror::{Mirror, Place};
use super::plan::Plan;
use crate::chain::Client;
use crate::dns::wire::{Protocol, Query};
use crate::server::worker::{Hits, WorkerPool};
use crate::support::metrics::Counter;

/// The longest that a hit goes uncounted. Hits do not wake the daemon until there are many.
const PERIOD: Duration = Duration::from_millis(50);
/// Between two readings, so that not every miss wakes this thread.
const PAUSE: Duration = Duration::from_millis(1);
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// A worker that is stuck must not hold up the control socket.
const WORKER_LIMIT: Duration = Duration::from_secs(1);
/// More than the ring holds. It ends a reading that the program keeps up with.
const MAX_AT_ONCE: usize = 16_384;

pub struct Events {
    pub ring: RingBuf<MapData>,
    pub plan: Arc<Plan>,
    pub mirror: Arc<Mirror>,
    pub clock: Clock,
    pub pool: WorkerPool,
    pub hits: Arc<Counter>,
}

impl Events {
    /// Deals with every event so far, and with changes to who may be answered.
    pub async fn catch_up(&mut self) {
        self.mirror.update_clients();
        let mut by_listener = HashMap::new();
        for _ in 0..MAX_AT_ONCE {
            let Some(bytes) = self.ring.next() else { break };
            let Some(event) = Event::read(&bytes) else { continue };
            let Some(listener) = self.plan.listeners.get(&event.listener) else { continue };
            let received = self.clock.to_instant(event.time);
            let client = Client {
                peer: event.client,
                local: SocketAddr::new(event.server, listener.address.port()),
                protocol: Protocol::Udp,
                scheme: listener.scheme,
                received,
                clock: Some(received),
            };
            match event.outcome {
                Outcome::Answered => {
                    self.hits.inc();
                    let hits = by_listener.entry(event.listener);
                    hits.or_insert_with(|| Hits::on(listener.clone())).push(client, event.query);
                }
                Outcome::Passed => {
                    if let Ok(query) = Query::parse(event.query)
                        && let Some(handler) = listener.handler_for_every_client(&query)
                        && let Some(group) = self.plan.group_of(&handler.block)
                    {
                        let place = Place { listener: event.listener, group };
                        self.mirror.offer(&handler.block, &handler.request(&query, &client), place);
                    }
                }
            }
        }
        for hits in by_listener.into_values() {
            let _ = timeout(WORKER_LIMIT, self.pool.count(hits)).await;
        }
    }
}

pub async fn follow(events: Arc<Mutex<Events>>, mirror: Arc<Mirror>, ring: AsyncFd<OwnedFd>) {
    let (mut swept, mut had_entries) = (Instant::now(), false);
    loop {
        // Hits on the last entry may still be in the ring when it goes.
        let was_in_use = std::mem::replace(&mut had_entries, mirror.len() > 0);
        let wait = if had_entries || was_in_use { PERIOD } else { Duration::MAX };
        if let Ok(Ok(mut ready)) = timeout(wait, ring.readable()).await {
            ready.clear_ready();
        }
        sleep(PAUSE).await;
        events.lock().await.catch_up().await;
        if swept.elapsed() >= SWEEP_PERIOD {
            swept = Instant::now();
            mirror.sweep(swept);
        }
    }
}
