//! Answers cache hits in the kernel, with an eBPF program at tc ingress.
//!
//! The program reports each query that it had no entry for. If the cache has one, and the block's
//! directives agree, `mirror` copies it into a map. The program also reports each hit, and a worker
//! runs that through the chain and discards the reply. So every counter, eviction and prefetch
//! work as they do for a hit on a socket.

mod clock;
mod events;
mod interfaces;
mod layout;
mod mirror;
mod plan;
mod prefixes;
mod program;

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use self::clock::Clock;
use self::events::Events;
use self::interfaces::{Interfaces, Report};
use self::layout::ListenerId;
use self::mirror::Mirror;
use self::plan::Plan;
use self::prefixes::Prefixes;
use self::program::Program;
use super::status::KernelCacheFigures;
use super::worker::WorkerPool;
use crate::config::Config;
use crate::support::log;
use crate::support::metrics::{Counter, Family, Gauge, Registry};
use crate::support::netlink::Changes;
use crate::support::task::Task;
use crate::sys;

static HITS: Family<Counter> =
    Family::counter("unloop_kernel_cache_hits_total", "Queries answered in the kernel.", &[]);
static ENTRIES: Family<Gauge> =
    Family::gauge("unloop_kernel_cache_entries", "Replies that the kernel has a copy of.", &[]);

#[derive(Default)]
pub struct KernelCache {
    plan: Arc<Plan>,
    last_id: ListenerId,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Off,
    Running(Running),
    /// Neither the kernel nor our privileges will change, so it is not tried again.
    Unavailable(String),
}

struct Running {
    mirror: Arc<Mirror>,
    events: Arc<tokio::sync::Mutex<Events>>,
    /// For the task that follows the interfaces, which ends when this is dropped.
    plan: watch::Sender<Arc<Plan>>,
    report: Arc<Mutex<Report>>,
    _following_events: Task,
}

fn warning(problem: &str) -> String {
    format!("plugin/kernel_cache: {problem}; the sockets answer instead")
}

impl KernelCache {
    /// When this returns, no entry of the configuration before is served.
    pub async fn configure(&mut self, config: &Config, pool: &WorkerPool, metrics: &Registry) {
        self.plan = Arc::new(Plan::new(config, &mut self.last_id));
        if let State::Running(running) = &self.state {
            let mut events = running.events.lock().await;
            events.plan = self.plan.clone();
            running.mirror.clear();
            running.plan.send_replace(self.plan.clone());
        }
        match (&self.state, self.plan.listeners.is_empty()) {
            (State::Running(_), true) => self.state = State::Off,
            (State::Off, false) => {
                self.state = match Running::start(&self.plan, pool, metrics).await {
                    Ok(running) => State::Running(running),
                    Err(error) => {
                        let problem = format!("{error:#}");
                        log::warning!("{}", warning(&problem));
                        State::Unavailable(problem)
                    }
                }
            }
            (State::Running(_), false) | (State::Off, true) | (State::Unavailable(_), _) => {}
        }
        if let State::Running(running) = &self.state {
            let stores = config.blocks().filter_map(|block| block.cache.as_ref());
            stores.for_each(|store| store.set_watcher(Arc::downgrade(&running.mirror) as Weak<_>));
        }
    }

    /// Counts the hits so far. Call it before entries go, or these would count as misses.
    pub async fn catch_up(&self) {
        if let State::Running(running) = &self.state {
            running.events.lock().await.catch_up().await;
        }
    }

    /// Removes every copy, for a change that the cache knows nothing of.
    pub fn clear(&self) {
        if let State::Running(running) = &self.state {
            running.mirror.clear();
        }
    }

    /// Answers no more. Detaching takes longer, and is left to the exit.
    pub async fn stop(&mut self) {
        self.catch_up().await;
        if let State::Running(running) = &self.state {
            running.events.lock().await.plan = Arc::default();
        }
        self.clear();
    }

    pub fn figures(&self, metrics: &Registry) -> Option<KernelCacheFigures> {
        let State::Running(running) = &self.state else { return None };
        Some(KernelCacheFigures {
            interfaces: running.report.lock().attached.clone(),
            entries: running.mirror.len() as u64,
            hits: HITS.total(metrics),
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        let problem = match &self.state {
            State::Running(running) => running.report.lock().problem.clone(),
            State::Unavailable(problem) if !self.plan.listeners.is_empty() => Some(problem.clone()),
            State::Unavailable(_) | State::Off => None,
        };
        problem.iter().chain(&self.plan.refusals).map(|problem| warning(problem)).collect()
    }
}

impl Running {
    async fn start(plan: &Arc<Plan>, pool: &WorkerPool, metrics: &Registry) -> Result<Self> {
        let loaded = spawn_blocking(Program::load).await?;
        let mut program = loaded.map_err(|error| anyhow::anyhow!("{}", error.root_cause())).context(
            "cannot load the program, which needs Linux 6.6 or later, CAP_BPF and CAP_NET_ADMIN",
        )?;
        let clock = Clock::new();
        let prefixes = Arc::new(Mutex::new(Prefixes::new(program.take_map("prefixes")?)));
        let mirror = Arc::new(Mirror::new(program.take_map("entries")?, prefixes.clone(), clock));
        let ring: RingBuf<MapData> = program.take_map("events")?;
        let readable = sys::watch_readable(ring.as_fd().try_clone_to_owned()?)?;
        let (interfaces, changes) = (Interfaces::new(program, prefixes)?, Changes::of_routing()?);

        let (hits, counted) = (HITS.with(metrics, &[]), Arc::downgrade(&mirror));
        hits.add(0);
        ENTRIES.with(metrics, &[]).follow(move || Some(counted.upgrade()?.len() as f64));
        let (pool, report) = (pool.clone(), Arc::<Mutex<Report>>::default());
        let events = Events { ring, plan: plan.clone(), mirror: mirror.clone(), clock, pool, hits };
        let events = Arc::new(tokio::sync::Mutex::new(events));
        let (plan, plans) = watch::channel(plan.clone());
        tokio::spawn(interfaces::follow(interfaces, changes, plans, report.clone()));
        let following = Task::spawn(events::follow(events.clone(), mirror.clone(), readable));
        Ok(Self { mirror, events, plan, report, _following_events: following })
    }
}
