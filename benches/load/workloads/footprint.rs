//! Memory, and CPU when there is nothing to do.

use std::time::Instant;

use anyhow::Result;

use super::{each, fill};
use crate::common::table::{Table, grouped, mebibytes, percent};
use crate::common::upstream::Upstream;
use crate::common::{MIB, interrupt};
use crate::generator::udp;
use crate::servers::{Program, Setup};
use crate::targets::Goal;
use crate::{Bench, queries};

pub fn idle(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let servers = bench.start_each(&Program::FORWARDERS, &Setup::new(upstream.address))?;
    // Lets each server's periodic work run before the first reading.
    interrupt::sleep(bench.options.all_rounds())?;
    let empty = each(&servers, |server| server.process.heap_and_stacks())?;
    fill(&servers, &upstream, queries::each_popular_name)?;

    // Idle CPU is measured after the load, to catch a server that goes on polling.
    let cpu_before = each(&servers, |server| server.process.cpu_time())?;
    let start = Instant::now();
    interrupt::sleep(bench.options.all_rounds())?;

    let mut table = Table::new([
        "Server",
        "Heap and stacks, MiB, empty",
        "The same, 10,000 names",
        "Peak resident, MiB",
        "CPU at rest",
    ]);
    for ((server, empty), cpu_before) in servers.iter().zip(empty).zip(cpu_before) {
        let cpu = server.process.cpu_time_since(cpu_before)?;
        let cpu_percent = 100.0 * cpu.div_duration_f64(start.elapsed());
        let filled = server.process.heap_and_stacks()?;
        table.row([
            server.name.clone(),
            mebibytes(empty),
            mebibytes(filled),
            mebibytes(server.process.peak_resident()?),
            format!("{cpu_percent:.3}%"),
        ]);
        if server.name == Program::Unloop.name() {
            let targets = &mut bench.targets;
            targets.figure("CPU at rest, % of a core", cpu_percent, Goal::AtMost(0.1));
            targets.figure("Heap and stacks, MiB, 10,000 names", filled / MIB, Goal::AtMost(5.0));
        }
    }
    table.print();
    Ok(())
}

pub fn large_cache(bench: &mut Bench) -> Result<()> {
    const SAMPLE: u64 = 10_000;
    let names = bench.options.scaled(1_000_000);
    let upstream = Upstream::start()?;
    let setup = Setup::new(upstream.address);
    // The baseline has the ordinary capacity, so that room set aside in advance counts as a cost.
    let empty = bench.start(Program::Unloop, &setup)?.process.heap_and_stacks()?;
    let server = bench.start(Program::Unloop, &Setup { capacity: names * 5 / 4, ..setup })?;
    udp::ask_all(&server, &upstream, (0..names).map(queries::numbered))?;
    let filled = server.process.heap_and_stacks()?;

    let forwarded_before = upstream.queries();
    let sample = (0..SAMPLE).map(|index| queries::numbered(index * names / SAMPLE));
    udp::ask_all(&server, &upstream, sample)?;
    let kept = 1.0 - (upstream.queries() - forwarded_before) as f64 / SAMPLE as f64;
    let bytes_each = (filled - empty) / (names as f64 * kept);

    let mut table = Table::new([
        "Server",
        "Names",
        "Still cached",
        "Heap and stacks, MiB",
        "Peak resident, MiB",
        "Bytes per name",
    ]);
    let count = grouped(names as f64);
    let what = format!("Bytes per name, with {count}");
    let peak = server.process.peak_resident()?;
    table.row([
        server.name,
        count,
        percent(kept),
        mebibytes(filled),
        mebibytes(peak),
        grouped(bytes_each),
    ]);
    table.print();
    bench.targets.figure(&what, bytes_each, Goal::AtMost(250.0));
    Ok(())
}
