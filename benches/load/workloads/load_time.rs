//! The time from starting unloop on a large file until it answers for that file's last entry.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;

use crate::Bench;
use crate::common::dns::Query;
use crate::common::names::Name;
use crate::common::server::{OVERRIDE_FILE, Sandbox};
use crate::common::table::{Table, grouped, mebibytes, milliseconds};
use crate::common::upstream::{Behaviour, Upstream};
use crate::common::{corefile, median};
use crate::servers::Program;
use crate::targets::Goal;

/// The smaller size is this many times smaller, so quadratic growth would show as this factor.
const STEP: u64 = 4;
const MAX_ROUNDS: u16 = 3;

struct Input {
    name: &'static str,
    full_size: u64,
    /// Writes any other file, and returns the Corefile and a query for the last entry.
    prepare: fn(&Sandbox, &Upstreams, u64) -> Result<(String, Query)>,
}

struct Upstreams {
    answering: SocketAddr,
    /// For names that miss their zone, so that only the right zone gives an answer.
    silent: SocketAddr,
}

/// The median time of the rounds, and the memory of the last.
struct Startup {
    time: Duration,
    heap_and_stacks: f64,
    peak_resident: f64,
}

const INPUTS: [Input; 3] = [
    Input { name: "hosts lines", full_size: 1_000_000, prepare: hosts_file },
    Input { name: "Corefile zones", full_size: 10_000, prepare: corefile_zones },
    Input { name: "override zones", full_size: 10_000, prepare: override_zones },
];

pub fn run(bench: &mut Bench) -> Result<()> {
    let (answering, silent) = (Upstream::start()?, Upstream::start()?);
    silent.set_behaviour(Behaviour::Silent);
    let upstreams = Upstreams { answering: answering.address, silent: silent.address };
    let mut table =
        Table::new(["Input", "ms", "µs each", "Heap and stacks, MiB", "Peak resident, MiB"]);
    for input in &INPUTS {
        let large = bench.options.scaled(input.full_size);
        let mut microseconds_each = [0.0; 2];
        for (size, each) in [large / STEP, large].into_iter().zip(&mut microseconds_each) {
            let Startup { time, heap_and_stacks, peak_resident } =
                input.time(bench, &upstreams, size)?;
            *each = time.as_secs_f64() * 1e6 / size as f64;
            let what = format!("{} {}", grouped(size as f64), input.name);
            table.row([
                what,
                milliseconds(time),
                format!("{each:.2}"),
                mebibytes(heap_and_stacks),
                mebibytes(peak_resident),
            ]);
        }
        let what = format!("Load time per entry, with {STEP} times the {}", input.name);
        bench.targets.figure(&what, microseconds_each[1] / microseconds_each[0], Goal::AtMost(1.5));
    }
    table.print();
    Ok(())
}

impl Input {
    fn time(&self, bench: &Bench, upstreams: &Upstreams, size: u64) -> Result<Startup> {
        let (mut times, mut heap_and_stacks, mut peak_resident) = (Vec::new(), 0.0, 0.0);
        for _ in 0..bench.options.rounds.min(MAX_ROUNDS) {
            let sandbox = Sandbox::new()?;
            let (config, last) = (self.prepare)(&sandbox, upstreams, size)?;
            let server = bench.launch(Program::Unloop, sandbox, &config, 1)?;
            times.push(server.wait_for_answer(&last)?);
            heap_and_stacks = server.process.heap_and_stacks()?;
            peak_resident = server.process.peak_resident()?;
        }
        Ok(Startup { time: median(times), heap_and_stacks, peak_resident })
    }
}

fn hosts_file(sandbox: &Sandbox, _: &Upstreams, size: u64) -> Result<(String, Query)> {
    let address = |line: u64| Ipv4Addr::from_bits(10 << 24 | line as u32);
    let name = |line: u64| format!("host-{line}.example.com");
    sandbox.write("hosts", &lines(size, |line| format!("{} {}\n", address(line), name(line))))?;
    let config = corefile::block(".", sandbox.address, &corefile::hosts("hosts"));
    Ok((config, Query::local(&name(size), address(size))))
}

fn corefile_zones(sandbox: &Sandbox, upstreams: &Upstreams, size: u64) -> Result<(String, Query)> {
    let directives = format!("errors\ncache 30\n{}", corefile::forward(upstreams.answering));
    let config = lines(size, |number| corefile::block(&zone(number), sandbox.address, &directives));
    Ok((config, query_in_zone(size)))
}

fn override_zones(sandbox: &Sandbox, upstreams: &Upstreams, size: u64) -> Result<(String, Query)> {
    let line = |number| format!("forward {} {}\n", zone(number), upstreams.answering);
    sandbox.write(OVERRIDE_FILE, &lines(size, line))?;
    let config = corefile::block(".", sandbox.address, &corefile::forward(upstreams.silent));
    Ok((config, query_in_zone(size)))
}

fn lines(count: u64, line: impl Fn(u64) -> String) -> String {
    (1..=count).map(line).collect()
}

fn zone(number: u64) -> String {
    format!("tenant-{number}.example.com")
}

fn query_in_zone(number: u64) -> Query {
    Query::a(&Name::new("www").under(&zone(number)))
}
