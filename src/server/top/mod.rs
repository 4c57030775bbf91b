//! The daemon's side of `unloop top`.
//!
//! While a watcher's connection lasts, each worker keeps a tally for it. The daemon sends a line, a
//! `Result` of a [`Sample`], when counting has begun, and another for each byte that it is sent.

mod frequent;
mod sample;
mod tally;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use self::sample::{Sample, SlowReply};
pub(super) use self::tally::Tallies;
use super::control::Call;
use super::worker::WorkerPool;
use crate::config::Config;
use crate::dns::lookup::RESOLV_CONFS;
use crate::dns::wire::Name;
use crate::plugins::cache_totals;
use crate::support::metrics::Registry;
use crate::upstream::RoutingInput;
use crate::upstream::sources::address::Target;
use crate::upstream::sources::resolv_conf::ResolvConf;

/// Each costs every query a little, and holds one of the control socket's connections.
const MAX_WATCHERS: usize = 4;
/// A watcher that asks for nothing for this long, as when it is suspended, is dropped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const USUAL_CLUSTER_DOMAIN: &str = "cluster.local";

static WATCHERS: Semaphore = Semaphore::const_new(MAX_WATCHERS);

pub(super) fn serve(mut call: Call, config: &Config, pool: &WorkerPool, metrics: &Registry) {
    let (input, pool, metrics) = (config.routing_input(), pool.clone(), metrics.clone());
    tokio::spawn(async move {
        let Ok(_permit) = WATCHERS.try_acquire() else {
            let refusal =
                format!("{MAX_WATCHERS} others are running `unloop top`: end one of them");
            return call.reply(&Err::<Sample, _>(refusal)).await;
        };
        let domains = tokio::task::spawn_blocking(move || search_domains(input)).await;
        let counting = Counting::start(pool, domains.unwrap_or_default());
        let _ = send_samples(&mut call.stream, &counting, &metrics).await;
    });
}

async fn send_samples(
    stream: &mut UnixStream,
    counting: &Counting,
    metrics: &Registry,
) -> io::Result<()> {
    let (mut since, mut before) = (Instant::now(), cache_totals(metrics));
    let mut sample = Sample::default();
    loop {
        let line = serde_json::to_string(&Ok::<_, String>(sample))? + "\n";
        timeout(IDLE_TIMEOUT, stream.write_all(line.as_bytes())).await??;
        timeout(IDLE_TIMEOUT, stream.read_u8()).await??;

        sample = counting.take().await;
        let (now, totals) = (Instant::now(), cache_totals(metrics));
        sample.seconds = (now - since).as_secs_f64();
        sample.cache_hits = totals.hits.saturating_sub(before.hits);
        sample.cache_misses = totals.misses.saturating_sub(before.misses);
        (since, before) = (now, totals);
    }
}

/// One watcher's tallies, which the workers drop when this is dropped.
struct Counting {
    pool: WorkerPool,
    id: u64,
}

impl Counting {
    fn start(pool: WorkerPool, search_domains: Arc<[Name]>) -> Self {
        let id = rand::random();
        pool.with_tallies(move |tallies| tallies.add(id, search_domains));
        Self { pool, id }
    }

    async fn take(&self) -> Sample {
        let (id, mut sum) = (self.id, Sample::default());
        for counts in self.pool.with_tallies(move |tallies| tallies.take(id)) {
            if let Ok(Some(counts)) = counts.await {
                sum.add(counts.into());
            }
        }
        sum
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        let id = self.id;
        self.pool.with_tallies(move |tallies| tallies.remove(id));
    }
}

/// What pods append to a name: the cluster's domain, and the search domains of the node.
fn search_domains(input: RoutingInput) -> Arc<[Name]> {
    let targets = input.stanzas.iter().flat_map(|stanza| &stanza.targets);
    let named = targets.filter_map(|(target, _)| match target {
        Target::ResolvConf(path) => Some(path.clone()),
        Target::Server(_) | Target::Service(_) | Target::Host { .. } => None,
    });
    let files: BTreeSet<_> = named.chain(RESOLV_CONFS.map(PathBuf::from)).collect();
    let listed = files.iter().flat_map(|path| ResolvConf::read(path)).flat_map(|file| file.search);
    let listed = listed.chain([USUAL_CLUSTER_DOMAIN.into()]).flat_map(|text| text.parse::<Name>());
    let mut domains: Vec<_> = listed.chain(input.private_zones).collect();
    // Neither the root nor the reverse zones of `kubernetes` are searched.
    domains.retain(|domain| {
        domain.as_ref().labels().last().is_some_and(|last| last != b"arpa")
            || domain.to_string().ends_with("home.arpa.")
    });
    domains.sort_unstable();
    domains.dedup();
    domains.into()
}
