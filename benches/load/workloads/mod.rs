//! What is measured. Each workload starts its own servers, and prints a heading and a table.

mod flood;
mod footprint;
pub mod kernel;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod load_time;
mod loops;
mod memory_bounds;
mod restarts;
mod rough;
mod speed;
mod watched;

use anyhow::Result;
use clap::ValueEnum;

use crate::Bench;
use crate::common::dns::Query;
use crate::common::server::Server;
use crate::common::table::paragraph;
use crate::common::upstream::Upstream;
use crate::comparison::{Comparison, compare};
use crate::generator::Pause;
use crate::generator::udp::{self, Sorting};
use crate::servers::Program;

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// Cache hits over UDP, and what the stock directives cost
    Hits,
    /// Cache hits and new names, with and without `unloop top`
    Watched,
    /// Names that were never asked before
    Misses,
    /// A pod's mix: search-list misses, A and AAAA, skewed popularity, EDNS
    Pods,
    /// Cache hits over TCP
    Tcp,
    /// New names, with TCP to the upstream
    ForceTcp,
    /// One query at a time
    Serial,
    /// Cache hits as a pod sees them, with `kernel_cache` and without
    Kernel,
    /// Cache hits on two workers
    TwoWorkers,
    /// Cache hits, with dnsperf as the load
    Dnsperf,
    /// CPU and memory at rest, and with 10,000 names
    Idle,
    /// Memory for a million names
    Memory,
    /// Peak memory under large replies and unfinished queries
    MemoryBounds,
    /// New names at a silent upstream
    Flood,
    /// What a loop costs the query that exposes it
    Loop,
    /// Queries lost to a reload, an upgrade, a restart and a crash
    Restarts,
    /// Two upstreams in order, with slow names and lost packets
    Rough,
    /// Starting with a million hosts lines, or 10,000 zones
    LoadTime,
    /// 10,000 Services and 50,000 endpoints
    #[cfg(feature = "kubernetes")]
    Kubernetes,
}

type Run = fn(&mut Bench) -> Result<()>;

impl Workload {
    pub fn run(self, bench: &mut Bench) -> Result<()> {
        let (title, run): (_, Run) = match self {
            Self::Hits => (speed::HITS, speed::hits),
            Self::Watched => ("Under `unloop top`", watched::run),
            Self::Misses => (speed::MISSES, speed::misses),
            Self::Pods => (speed::PODS, speed::pods),
            Self::Tcp => (speed::TCP, speed::tcp),
            Self::ForceTcp => (speed::FORCE_TCP, speed::force_tcp),
            Self::Serial => ("One query at a time", speed::serial),
            Self::Kernel => ("Cache hits from a pod", kernel::run),
            Self::TwoWorkers => ("Two workers", speed::two_workers),
            Self::Dnsperf => ("Cache hits under dnsperf", speed::dnsperf),
            Self::Idle => ("At rest", footprint::idle),
            Self::Memory => ("A large cache", footprint::large_cache),
            Self::MemoryBounds => ("Memory bounds", memory_bounds::run),
            Self::Flood => ("A flood at a silent upstream", flood::run),
            Self::Loop => ("The query that exposes a loop", loops::run),
            Self::Restarts => ("Restarts", restarts::run),
            Self::Rough => ("A rough network", rough::run),
            Self::LoadTime => ("Load time", load_time::run),
            #[cfg(feature = "kubernetes")]
            Self::Kubernetes => ("Kubernetes", kubernetes::run),
        };
        paragraph(format_args!("### {title}"));
        let is_about_unloop = matches!(
            self,
            Self::Watched
                | Self::Kernel
                | Self::Memory
                | Self::MemoryBounds
                | Self::Flood
                | Self::Loop
                | Self::LoadTime
        );
        if is_about_unloop && !bench.programs.has(Program::Unloop) {
            return skip("unloop is not among the servers");
        }
        run(bench)
    }
}

fn skip(reason: &str) -> Result<()> {
    paragraph(format_args!("Skipped: {reason}."));
    Ok(())
}

fn compare_udp(
    bench: &Bench,
    servers: &[Server],
    upstream: &Upstream,
    mut queries: impl Iterator<Item = Query>,
) -> Result<Comparison> {
    compare(&bench.options, servers, upstream, |server, length| {
        udp::drive(server, upstream, &mut queries, length, Pause::Spin, Sorting::UntilFull)
    })
}

fn fill<Queries: Iterator<Item = Query>>(
    servers: &[Server],
    upstream: &Upstream,
    queries: impl Fn() -> Queries,
) -> Result<()> {
    servers.iter().try_for_each(|server| udp::ask_all(server, upstream, queries()))
}

fn each<T>(servers: &[Server], read: impl Fn(&Server) -> Result<T>) -> Result<Vec<T>> {
    servers
        .iter()
        .map(|server| read(server).map_err(|error| server.annotate_error(error)))
        .collect()
}
