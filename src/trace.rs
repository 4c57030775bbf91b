//! The record of what happens to one query, for `unloop query`. Other queries carry none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The chain, its plugins and the forwarder all add to it, on whichever worker has the query.
#[derive(Clone)]
pub struct Trace(Arc<Shared>);

struct Shared {
    started: Instant,
    skips_cache: bool,
    record: Mutex<Record>,
}

#[derive(Default)]
pub struct Record {
    pub steps: Vec<TimedEvent>,
    /// The upstream that made the reply, and the line that names it now.
    pub upstream: Option<String>,
    pub source: Option<String>,
    /// Each attempt that awaits its reply: the forwarder's serial, its step and when it left.
    open: Vec<(u32, usize, Instant)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimedEvent {
    pub at_ms: f64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Block {
        zone: String,
        source: String,
        view: Option<String>,
    },
    Directive {
        directive: String,
        source: Option<String>,
        action: String,
    },
    Cache {
        result: CacheResult,
        detail: Option<String>,
    },
    Route {
        zone: String,
        upstreams: Vec<Candidate>,
    },
    /// The same question was already on its way, so the query waits for that one's reply.
    Joined,
    Attempt {
        upstream: String,
        protocol: String,
        outcome: String,
        took_ms: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheResult {
    Hit,
    Miss,
    Stale,
}

/// One of a route's upstreams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub address: String,
    pub source: String,
    pub fallback: bool,
    /// Why it may be passed over for this question.
    pub problem: Option<String>,
}

impl Trace {
    pub fn new(started: Instant, skips_cache: bool) -> Self {
        Self(Arc::new(Shared { started, skips_cache, record: Mutex::default() }))
    }

    /// Whether the query is neither to be answered from a cache nor stored in one.
    pub fn skips_cache(&self) -> bool {
        self.0.skips_cache
    }

    pub fn add(&self, now: Instant, event: Event) {
        self.push(&mut self.0.record.lock().steps, now, event);
    }

    pub fn attempt_left(&self, at: Instant, serial: u32, upstream: String, protocol: &str) {
        let (protocol, outcome) = (protocol.to_owned(), "no reply".to_owned());
        let Record { steps, open, .. } = &mut *self.0.record.lock();
        open.push((serial, steps.len(), at));
        self.push(steps, at, Event::Attempt { upstream, protocol, outcome, took_ms: 0.0 });
    }

    /// An attempt may have several outcomes, since a valid reply can follow a malformed one.
    pub fn attempt_ended(&self, now: Instant, serial: u32, how: &str, is_final: bool) {
        let Record { steps, open, .. } = &mut *self.0.record.lock();
        let Some(position) = open.iter().position(|it| it.0 == serial) else { return };
        let (_, step, left) = if is_final { open.remove(position) } else { open[position] };
        if let Event::Attempt { outcome, took_ms, .. } = &mut steps[step].event {
            (*outcome, *took_ms) = (how.to_owned(), milliseconds(now.duration_since(left)));
        }
    }

    /// The query waits no longer. `upstream` gave the reply, and is one of the last route's.
    pub fn forwarding_ended(&self, now: Instant, upstream: Option<String>) {
        let record = &mut *self.0.record.lock();
        for (_, step, left) in record.open.drain(..) {
            if let Event::Attempt { took_ms: took_ms @ 0.0, .. } = &mut record.steps[step].event {
                *took_ms = milliseconds(now.duration_since(left));
            }
        }
        let candidates = record.steps.iter().rev().flat_map(|step| match &step.event {
            Event::Route { upstreams, .. } => &upstreams[..],
            _ => &[],
        });
        let mut matching = candidates.filter(|it| Some(&it.address) == upstream.as_ref());
        record.source = matching.next().map(|it| it.source.clone());
        record.upstream = upstream;
    }

    pub fn set_origin(&self, upstream: Option<String>, source: Option<String>) {
        let record = &mut *self.0.record.lock();
        (record.upstream, record.source) = (upstream, source);
    }

    pub fn finish(&self) -> Record {
        std::mem::take(&mut self.0.record.lock())
    }

    /// The forwarder reads the clock once for a batch, so its time may be before the last step's.
    fn push(&self, steps: &mut Vec<TimedEvent>, now: Instant, event: Event) {
        let last = steps.last().map_or(0.0, |step| step.at_ms);
        let at_ms = milliseconds(now.duration_since(self.0.started)).max(last);
        steps.push(TimedEvent { at_ms, event });
    }
}

impl Record {
    /// With subqueries there are several lookups. It is a hit only if all of them are.
    pub fn cache_result(&self) -> CacheResult {
        let results = self.steps.iter().filter_map(|step| match step.event {
            Event::Cache { result, .. } => Some(result),
            _ => None,
        });
        let combined = results.reduce(|one, other| match (one, other) {
            (CacheResult::Stale, _) | (_, CacheResult::Stale) => CacheResult::Stale,
            (CacheResult::Hit, CacheResult::Hit) => CacheResult::Hit,
            _ => CacheResult::Miss,
        });
        combined.unwrap_or(CacheResult::Miss)
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
