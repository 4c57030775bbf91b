//! unloop and CoreDNS on the same Corefile, following the same real API server.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../../../tests/e2e/cluster/mod.rs"]
mod cluster;
mod objects;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::cluster::Cluster;
use self::objects::{ENDPOINTS_EACH, Service};
use super::{compare_udp, each, fill, skip};
use crate::common::corefile::{self, Http};
use crate::common::server::{Sandbox, Server};
use crate::common::table::{Table, grouped, mebibytes, milliseconds, paragraph, progress};
use crate::common::upstream::Upstream;
use crate::common::{interrupt, median};
use crate::servers::{Program, on_path};
use crate::targets::Goal;
use crate::{Bench, queries};

const FEW_SERVICES: u32 = 100;
/// The Services that are added to be waited for have numbers above all others.
const FIRST_LATE_SERVICE: u32 = 20_000;
const MAX_ROUNDS: u8 = 9;
/// Each of them gets two updates a round.
const UPDATED_SERVICES: u32 = 20;

struct Fixture {
    cluster: Cluster,
    upstream: Upstream,
    services: u32,
    next_late_service: u32,
    generation: u8,
}

/// What it costs one server to watch a cluster of one size.
struct WatchCost {
    name: String,
    heap_and_stacks: f64,
    peak_resident: f64,
    update_cpu: Duration,
    propagation_delay: Duration,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    if ["etcd", "kube-apiserver"].into_iter().any(|program| on_path(program).is_none()) {
        return skip("etcd and kube-apiserver are not both on the PATH");
    }
    let mut fixture = Fixture {
        cluster: bench.cores.unpinned(Cluster::start)?,
        upstream: Upstream::start()?,
        services: 0,
        next_late_service: FIRST_LATE_SERVICE,
        generation: 0,
    };
    fixture.cluster.create_all(objects::namespaces());

    let mut table = Table::new([
        "Server",
        "Services",
        "Endpoints",
        "Heap and stacks, MiB",
        "Peak resident, MiB",
        "CPU µs per update",
        "Shows in, ms",
    ]);
    let mut measure_watch = |services: u32| -> Result<_> {
        fixture.grow_to(services)?;
        let results = fixture.measure_watch(bench)?;
        for it in &results {
            table.row([
                it.name.clone(),
                grouped(services.into()),
                grouped((services * ENDPOINTS_EACH).into()),
                mebibytes(it.heap_and_stacks),
                mebibytes(it.peak_resident),
                grouped(it.update_cpu.as_secs_f64() * 1e6),
                milliseconds(it.propagation_delay),
            ]);
        }
        Ok(results)
    };
    let (few, many) =
        (measure_watch(FEW_SERVICES)?, measure_watch(bench.options.scaled(10_000) as u32)?);
    table.print();
    record_targets(bench, &few, &many);

    for (title, cache) in [("with `cache 30`", "cache 30\n"), ("with no cache", "")] {
        paragraph(format_args!("The addresses of all Services, {title}:"));
        fixture.compare(bench, title, cache)?;
    }
    Ok(())
}

fn record_targets(bench: &mut Bench, few: &[WatchCost], many: &[WatchCost]) {
    fn of(results: &[WatchCost], program: Program) -> Option<&WatchCost> {
        results.iter().find(|it| it.name == program.name())
    }
    let Some((few, ours)) = of(few, Program::Unloop).zip(of(many, Program::Unloop)) else { return };
    let targets = &mut bench.targets;
    if let Some(theirs) = of(many, Program::Coredns) {
        let heap = ours.heap_and_stacks / theirs.heap_and_stacks;
        targets.figure("Kubernetes, heap and stacks against CoreDNS's", heap, Goal::AtMost(0.5));
        let peak = ours.peak_resident / theirs.peak_resident;
        targets.figure("Kubernetes, peak resident against CoreDNS's", peak, Goal::AtMost(0.5));
    }
    let growth = ours.update_cpu.div_duration_f64(few.update_cpu);
    targets.figure("Kubernetes, an update against one at 100 Services", growth, Goal::AtMost(1.5));
    let delay = ours.propagation_delay.as_secs_f64();
    targets.figure("Kubernetes, seconds until a change shows", delay, Goal::AtMost(1.0));
}

impl Fixture {
    fn grow_to(&mut self, services: u32) -> Result<()> {
        progress(format_args!("Creating {services} Services"));
        let new = (self.services..services).take_while(|_| interrupt::check().is_ok());
        self.cluster.create_all(new.map(Service).flat_map(|it| [it.object(), it.slice()]));
        self.services = services;
        interrupt::check()
    }

    /// Starts both servers, and waits until they know the cluster.
    fn start(&self, bench: &Bench, cache: &str) -> Result<Vec<Server>> {
        let kubernetes = format!(
            "kubernetes cluster.local in-addr.arpa ip6.arpa {{\nkubeconfig {} test\n\
             pods insecure\nfallthrough in-addr.arpa ip6.arpa\n}}\n",
            self.cluster.kubeconfig().display()
        );
        let start = |program| {
            let (sandbox, stock) = (Sandbox::new()?, corefile::stock(&Http::on_free_ports()?));
            let forward = corefile::forward(self.upstream.address);
            let directives = format!("{stock}{kubernetes}{cache}{forward}");
            let config = corefile::block(".", sandbox.address, &directives);
            let server = bench.launch(program, sandbox, &config, 1)?;
            server.wait_for_answer(&Service(self.services - 1).query())?;
            progress(format_args!("{} is process {}", server.name, server.process.id()));
            Ok(server)
        };
        let programs = [Program::Unloop, Program::Coredns].into_iter();
        programs.filter(|&program| bench.programs.has(program)).map(start).collect()
    }

    fn measure_watch(&mut self, bench: &Bench) -> Result<Vec<WatchCost>> {
        let servers = self.start(bench, "")?;
        let mut rounds = vec![Vec::new(); servers.len()];
        for _ in 0..bench.options.rounds.min(MAX_ROUNDS.into()) {
            let costs = self.cost_of_an_update(&servers)?;
            for ((server, cost), rounds) in servers.iter().zip(costs).zip(&mut rounds) {
                rounds.push((cost, self.time_a_new_service(server)?));
            }
        }
        let summarise = |(server, rounds): (Server, Vec<(Duration, Duration)>)| {
            Ok(WatchCost {
                heap_and_stacks: server.process.heap_and_stacks()?,
                peak_resident: server.process.peak_resident()?,
                name: server.name,
                update_cpu: median(rounds.iter().map(|round| round.0)),
                propagation_delay: median(rounds.iter().map(|round| round.1)),
            })
        };
        servers.into_iter().zip(rounds).map(summarise).collect()
    }

    /// The CPU time that each server spends on one update, with no queries to answer.
    fn cost_of_an_update(&mut self, servers: &[Server]) -> Result<Vec<Duration>> {
        const LAST_EVENT: Duration = Duration::from_millis(100);
        self.generation += 1;
        let before = each(servers, |server| server.process.cpu_time())?;
        let services = (0..UPDATED_SERVICES).map(Service);
        let changes: Vec<_> = services.flat_map(|it| it.changes(self.generation)).collect();
        for (path, patch) in &changes {
            self.cluster.request("PATCH", path, patch);
        }
        interrupt::sleep(LAST_EVENT)?;
        let cost = |(server, before): (&Server, _)| {
            Ok(server.process.cpu_time_since(before)? / changes.len() as u32)
        };
        servers.iter().zip(before).map(cost).collect()
    }

    /// From calling the API server until the answer is right.
    fn time_a_new_service(&mut self, server: &Server) -> Result<Duration> {
        let service = Service(self.next_late_service);
        self.next_late_service += 1;
        let ((path, object), start) = (service.object(), Instant::now());
        self.cluster.request("POST", &path, &object);
        server.wait_for_answer(&service.query())?;
        Ok(start.elapsed())
    }

    fn compare(&self, bench: &mut Bench, title: &str, cache: &str) -> Result<()> {
        let servers = self.start(bench, cache)?;
        let all: Vec<_> = (0..self.services).map(|number| Service(number).query()).collect();
        fill(&servers, &self.upstream, || all.iter().copied())?;
        let draws = queries::draws(all.len() as u64).map(|index| all[index as usize]);
        // The API server's background work would take time from the servers' core or the load's.
        self.cluster.freeze_api_server();
        let results = compare_udp(bench, &servers, &self.upstream, draws);
        self.cluster.thaw_api_server();
        let results = results?;
        let (ours, theirs) = (results.of(Program::Unloop), results.of(Program::Coredns));
        if let Some((ours, theirs)) = ours.zip(theirs) {
            let what = format!("Kubernetes {title}, per CPU-second against CoreDNS");
            let ratio = ours.ratio_to(theirs, |turn| turn.per_cpu_second);
            bench.targets.figure(&what, ratio, Goal::AtLeast(3.0));
        }
        Ok(())
    }
}
