//! The bounded queues between the workers and an endpoint's collectors.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use crate::support::log;
use crate::support::metrics::{Counter, Family, Registry};

/// What a queue holds for each unit of its size.
const UNIT_MESSAGES: usize = 10_000;
const UNIT_BYTES: usize = 8 << 20;
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

static DROPPED: Family<Counter> = Family::counter(
    "unloop_dnstap_dropped_total",
    "Messages that a dnstap collector was too slow or too long away to get.",
    &["to"],
);

pub struct Sink {
    /// The endpoint, as the Corefile has it.
    pub name: String,
    units: usize,
    /// One for each collector.
    queues: Mutex<Slab<(Batch, Arc<Notify>)>>,
    dropped: Arc<Counter>,
}

#[derive(Default)]
pub struct Batch {
    pub frames: Vec<u8>,
    pub count: usize,
}

impl Sink {
    pub fn new(name: &str, units: usize, registry: &Registry) -> Self {
        let dropped = DROPPED.with(registry, &[name]);
        Self { name: name.to_owned(), units, queues: Mutex::default(), dropped }
    }

    /// Never waits for a collector.
    pub fn push(&self, frame: &[u8]) {
        for (_, (batch, has_frames)) in self.queues.lock().iter_mut() {
            if batch.count / UNIT_MESSAGES >= self.units
                || batch.frames.len() / UNIT_BYTES >= self.units
            {
                self.dropped.inc();
                continue;
            }
            batch.frames.extend_from_slice(frame);
            batch.count += 1;
            if batch.count == 1 {
                has_frames.notify_one();
            }
        }
    }

    /// Starts to keep messages for one more collector.
    pub fn subscribe(self: &Arc<Self>) -> Queue {
        let has_frames = Arc::new(Notify::new());
        let key = self.queues.lock().insert((Batch::default(), has_frames.clone()));
        Queue { sink: self.clone(), key, has_frames }
    }

    pub async fn report_drops(&self) {
        let mut reported = self.dropped.get();
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let total = self.dropped.get();
            if total > reported {
                log::warning!(
                    "plugin/dnstap: dropped {} messages for {}",
                    total - reported,
                    self.name
                );
            }
            reported = total;
        }
    }
}

pub struct Queue {
    sink: Arc<Sink>,
    key: usize,
    has_frames: Arc<Notify>,
}

impl Queue {
    /// Waits for messages, and takes them all. None is lost if it is cancelled.
    pub async fn take(&self) -> Batch {
        loop {
            let batch = std::mem::take(&mut self.sink.queues.lock()[self.key].0);
            if batch.count > 0 {
                return batch;
            }
            self.has_frames.notified().await;
        }
    }

    pub fn count_as_dropped(&self, batch: &Batch) {
        self.sink.dropped.add(batch.count as u64);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let (unsent, _) = self.sink.queues.lock().remove(self.key);
        self.count_as_dropped(&unsent);
    }
}
