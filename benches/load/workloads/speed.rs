//! Throughput and latency.

use std::fs;

use anyhow::Result;

use super::{compare_udp, each, fill, skip};
use crate::common::server::Server;
use crate::common::table::paragraph;
use crate::common::upstream::Upstream;
use crate::comparison::{Comparison, compare};
use crate::generator::udp::{self, Sorting};
use crate::generator::{self, FILL_TIMEOUT, Pause};
use crate::servers::Program::{self, Bare, Coredns, Dnsdist, Unloop};
use crate::servers::{Setup, on_path};
use crate::targets::Goal;
use crate::{Bench, queries};

pub const HITS: &str = "Cache hits, 10,000 names";
pub const MISSES: &str = "All-new names";
pub const PODS: &str = "A pod's mix";
pub const TCP: &str = "Cache hits over TCP";
pub const FORCE_TCP: &str = "All-new names, TCP to the upstream";

/// With `cache` and `forward` alone.
const PLAIN_UNLOOP: &str = "unloop, no extras";

pub fn hits(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let setup = Setup::new(upstream.address);
    let mut servers = bench.start_each(&Program::ALL, &setup)?;
    if bench.programs.has(Unloop) {
        let plain = bench.start(Unloop, &Setup { stock: false, ..setup })?;
        servers.push(Server { name: PLAIN_UNLOOP.into(), ..plain });
    }
    fill(&servers, &upstream, queries::each_popular_name)?;
    let results = compare_udp(bench, &servers, &upstream, queries::popular_names())?;

    let (ours, targets) = (results.of(Unloop), &mut bench.targets);
    targets.speed("Hits, against the bare responder", ours, results.of(Bare), 0.93);
    targets.speed("Hits, against the fastest peer", ours, results.fastest_peer(), 1.15);
    targets.speed("Hits, against CoreDNS", ours, results.of(Coredns), 3.3);
    let plain = results.named(PLAIN_UNLOOP);
    targets.speed("Hits, stock directives against none", ours, plain, 0.95);
    bench.chart.add(HITS, &results);
    Ok(())
}

pub fn misses(bench: &mut Bench) -> Result<()> {
    let results = compare_new_names(bench, Sorting::WithinBatch, |setup| setup)?;
    let ours = results.of(Unloop);
    bench.targets.speed("New names, against dnsdist", ours, results.of(Dnsdist), 1.2);
    bench.targets.speed("New names, against CoreDNS", ours, results.of(Coredns), 4.0);
    bench.chart.add(MISSES, &results);
    Ok(())
}

pub fn force_tcp(bench: &mut Bench) -> Result<()> {
    let results =
        compare_new_names(bench, Sorting::UntilFull, |setup| Setup { force_tcp: true, ..setup })?;
    let (ours, theirs) = (results.of(Unloop), results.of(Coredns));
    bench.targets.speed("TCP to the upstream, against CoreDNS", ours, theirs, 3.0);
    bench.chart.add(FORCE_TCP, &results);
    Ok(())
}

pub fn pods(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::ALL, &Setup::new(upstream.address))?;
    fill(&servers, &upstream, queries::each_pod_lookup)?;
    let results = compare_udp(bench, &servers, &upstream, queries::pod_lookups())?;
    let (ours, theirs) = (results.of(Unloop), results.fastest_peer());
    bench.targets.speed("A pod's mix, against the fastest peer", ours, theirs, 1.0);
    bench.chart.add(PODS, &results);
    Ok(())
}

pub fn tcp(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::FORWARDERS, &Setup::new(upstream.address))?;
    // Fills the caches over TCP, because dnsdist caches TCP and UDP replies apart.
    each(&servers, |server| {
        generator::tcp::drive(server, queries::each_popular_name(), FILL_TIMEOUT)
    })?;
    let mut names = queries::popular_names();
    let results = compare(&bench.options, &servers, &upstream, |server, length| {
        generator::tcp::drive(server, &mut names, length)
    })?;
    bench.targets.speed("TCP, against CoreDNS", results.of(Unloop), results.of(Coredns), 3.0);
    bench.chart.add(TCP, &results);
    Ok(())
}

pub fn serial(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let setup = Setup { batched: false, ..Setup::new(upstream.address) };
    let servers = bench.start_each(&Program::ALL, &setup)?;
    fill(&servers, &upstream, queries::each_popular_name)?;
    let mut names = queries::popular_names();
    let results = compare(&bench.options, &servers, &upstream, |server, length| {
        generator::one_at_a_time(server, &mut names, length)
    })?;
    if let Some((ours, bare)) = results.of(Unloop).zip(results.of(Bare)) {
        let what = "One at a time, p50 against the bare responder's";
        let ratio = ours.ratio_to(bare, |turn| turn.p50.as_secs_f64());
        bench.targets.figure(what, ratio, Goal::AtMost(1.1));
    }
    Ok(())
}

/// Workers that contend for something fall further behind a bare responder than one worker does.
pub fn two_workers(bench: &mut Bench) -> Result<()> {
    let pause = if bench.cores.leave_one_for_load(2) {
        Pause::Spin
    } else {
        paragraph("The load shares a core with the server, so go by replies per CPU-second.");
        Pause::Sleep
    };
    let upstream = Upstream::start()?;
    let setup = Setup { workers: 2, ..Setup::new(upstream.address) };
    let servers = bench.start_each(&[Bare, Unloop], &setup)?;
    fill(&servers, &upstream, queries::each_popular_name)?;
    let mut names = queries::popular_names();
    let results = compare(&bench.options, &servers, &upstream, |server, length| {
        udp::drive(server, &upstream, &mut names, length, pause, Sorting::UntilFull)
    })?;
    let what = "Hits on two workers, against two bare responders";
    bench.targets.speed(what, results.of(Unloop), results.of(Bare), 0.93);
    Ok(())
}

pub fn dnsperf(bench: &mut Bench) -> Result<()> {
    let Some(program) = on_path("dnsperf") else { return skip("dnsperf is not on the PATH") };
    let data = tempfile::NamedTempFile::new()?;
    let lines: String = queries::each_popular_name().map(|query| format!("{query}\n")).collect();
    fs::write(&data, lines)?;
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::ALL, &Setup::new(upstream.address))?;
    fill(&servers, &upstream, queries::each_popular_name)?;
    compare(&bench.options, &servers, &upstream, |server, length| {
        generator::dnsperf::drive(&program, server, data.path(), length)
    })?;
    Ok(())
}

fn compare_new_names(
    bench: &Bench,
    sorting: Sorting,
    adjust: fn(Setup) -> Setup,
) -> Result<Comparison> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::FORWARDERS, &adjust(Setup::new(upstream.address)))?;
    let mut names = queries::new_names();
    compare(&bench.options, &servers, &upstream, |server, length| {
        udp::drive(server, &upstream, &mut names, length, Pause::Spin, sorting)
    })
}
