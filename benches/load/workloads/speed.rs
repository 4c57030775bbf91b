//! Throughput and latency.

use std::fs;

use anyhow::Result;

use super::{each, fill, race_udp, skip};
use crate::common::server::Server;
use crate::common::table::paragraph;
use crate::common::upstream::Upstream;
use crate::generator::udp::{self, Sorting};
use crate::generator::{self, PATIENCE, Pause};
use crate::race::{Standings, race};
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
    let standings = race_udp(bench, &servers, &upstream, queries::popular_names())?;

    let (ours, targets) = (standings.of(Unloop), &mut bench.targets);
    targets.speed("Hits, against the bare responder", ours, standings.of(Bare), 0.93);
    targets.speed("Hits, against the fastest peer", ours, standings.fastest_peer(), 1.15);
    targets.speed("Hits, against CoreDNS", ours, standings.of(Coredns), 3.3);
    let plain = standings.named(PLAIN_UNLOOP);
    targets.speed("Hits, stock directives against none", ours, plain, 0.95);
    bench.chart.add(HITS, &standings);
    Ok(())
}

pub fn misses(bench: &mut Bench) -> Result<()> {
    let standings = race_new_names(bench, Sorting::Slight, |setup| setup)?;
    let ours = standings.of(Unloop);
    bench.targets.speed("New names, against dnsdist", ours, standings.of(Dnsdist), 1.2);
    bench.targets.speed("New names, against CoreDNS", ours, standings.of(Coredns), 4.0);
    bench.chart.add(MISSES, &standings);
    Ok(())
}

pub fn force_tcp(bench: &mut Bench) -> Result<()> {
    let standings =
        race_new_names(bench, Sorting::Thorough, |setup| Setup { force_tcp: true, ..setup })?;
    let (ours, theirs) = (standings.of(Unloop), standings.of(Coredns));
    bench.targets.speed("TCP to the upstream, against CoreDNS", ours, theirs, 3.0);
    bench.chart.add(FORCE_TCP, &standings);
    Ok(())
}

pub fn pods(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::ALL, &Setup::new(upstream.address))?;
    fill(&servers, &upstream, queries::each_pod_lookup)?;
    let standings = race_udp(bench, &servers, &upstream, queries::pod_lookups())?;
    let (ours, theirs) = (standings.of(Unloop), standings.fastest_peer());
    bench.targets.speed("A pod's mix, against the fastest peer", ours, theirs, 1.0);
    bench.chart.add(PODS, &standings);
    Ok(())
}

pub fn tcp(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::FORWARDERS, &Setup::new(upstream.address))?;
    // Over TCP, for which dnsdist keeps entries of their own.
    each(&servers, |server| generator::tcp::drive(server, queries::each_popular_name(), PATIENCE))?;
    let mut names = queries::popular_names();
    let standings = race(&bench.options, &servers, &upstream, |server, length| {
        generator::tcp::drive(server, &mut names, length)
    })?;
    bench.targets.speed("TCP, against CoreDNS", standings.of(Unloop), standings.of(Coredns), 3.0);
    bench.chart.add(TCP, &standings);
    Ok(())
}

pub fn serial(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let setup = Setup { batched: false, ..Setup::new(upstream.address) };
    let servers = bench.start_each(&Program::ALL, &setup)?;
    fill(&servers, &upstream, queries::each_popular_name)?;
    let mut names = queries::popular_names();
    let standings = race(&bench.options, &servers, &upstream, |server, length| {
        generator::one_at_a_time(server, &mut names, length)
    })?;
    if let Some((ours, bare)) = standings.of(Unloop).zip(standings.of(Bare)) {
        let what = "One at a time, p50 against the bare responder's";
        let ratio = ours.against(bare, |turn| turn.p50.as_secs_f64());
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
    let standings = race(&bench.options, &servers, &upstream, |server, length| {
        udp::drive(server, &upstream, &mut names, length, pause, Sorting::Thorough)
    })?;
    let what = "Hits on two workers, against two bare responders";
    bench.targets.speed(what, standings.of(Unloop), standings.of(Bare), 0.93);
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
    race(&bench.options, &servers, &upstream, |server, length| {
        generator::dnsperf::drive(&program, server, data.path(), length)
    })?;
    Ok(())
}

fn race_new_names(
    bench: &Bench,
    sorting: Sorting,
    adjust: fn(Setup) -> Setup,
) -> Result<Standings> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::FORWARDERS, &adjust(Setup::new(upstream.address)))?;
    let mut names = queries::new_names();
    race(&bench.options, &servers, &upstream, |server, length| {
        udp::drive(server, &upstream, &mut names, length, Pause::Spin, sorting)
    })
}
