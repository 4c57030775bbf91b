//! What happened, and whether it passes.

use std::time::Duration;

use anyhow::Result;

use crate::common::interrupt::{self, sleep, wait_until};
use crate::common::table::{Table, grouped, mebibytes, paragraph, percent, progress};
use crate::common::{MIB, launch, median};
use crate::fixture::Fixture;

/// Memory is flat if the last third of the run is within either of these of the middle third.
const MEMORY_SLACK: f64 = 1.05;
const MEMORY_SLACK_BYTES: f64 = MIB;
/// Connections to upstreams, and a probe's socket, may be open at any time.
const SPARE_DESCRIPTORS: usize = 8;
/// Of a core, once all clients have gone. More means that something spins.
const MAX_CPU_AT_REST: f64 = 0.05;

/// How often something was tried, and how it went.
#[derive(Clone, Default)]
pub struct Count {
    name: &'static str,
    done: u64,
    failed: u64,
    /// Failed while the server was out of descriptors.
    tolerated: u64,
    slowest: Option<Duration>,
}

impl Count {
    pub fn new(name: &'static str) -> Self {
        Self::of(name, 0)
    }

    pub fn of(name: &'static str, done: u64) -> Self {
        Self { name, done, ..Self::default() }
    }

    pub fn has_failures(&self) -> bool {
        self.failed > 0
    }

    pub fn record(&mut self, fixture: &Fixture, succeeded: bool, may_fail: bool, took: Duration) {
        const FAILURES_SHOWN: u64 = 10;
        if !may_fail {
            self.slowest = self.slowest.max(Some(took));
        }
        match (succeeded, may_fail) {
            (true, _) => self.done += 1,
            (false, true) => self.tolerated += 1,
            (false, false) => {
                self.failed += 1;
                if self.failed <= FAILURES_SHOWN {
                    let (at, name) = (fixture.start.elapsed(), self.name);
                    progress(format_args!("{at:.1?}: {name}: one failed after {took:.1?}"));
                }
            }
        }
    }
}

/// The server's heap and stacks, and its descriptors, once a second.
pub struct Samples(Vec<(f64, usize)>);

impl Samples {
    pub fn take(fixture: &Fixture) -> Result<Self> {
        let process = &fixture.server.process;
        let mut samples = Vec::new();
        while fixture.is_running() {
            let (heap, descriptors) = (process.heap_and_stacks()?, process.descriptors()?);
            if samples.len().is_multiple_of(30) {
                let (at, heap) = (fixture.start.elapsed().as_secs(), mebibytes(heap));
                progress(format_args!(
                    "{at}s: {heap} MiB of heap and stacks, {descriptors} descriptors"
                ));
            }
            samples.push((heap, descriptors));
            sleep(Duration::from_secs(1))?;
        }
        Ok(Self(samples))
    }

    /// The medians of each third of the run.
    fn thirds(&self) -> [(f64, usize); 3] {
        std::array::from_fn(|third| {
            let samples = &self.0[self.0.len() * third / 3..self.0.len() * (third + 1) / 3];
            (median(samples.iter().map(|it| it.0)), median(samples.iter().map(|it| it.1)))
        })
    }
}

/// Waits until the server is idle, prints the tables, and returns whether the soak passed.
pub fn print(
    fixture: &Fixture,
    counts: &[Count],
    samples: &Samples,
    descriptors_at_start: usize,
) -> Result<bool> {
    paragraph(format_args!("### Soak of {:?}", fixture.length));
    print_counts(counts);

    let process = &fixture.server.process;
    let are_closed = || Ok(process.descriptors()? <= descriptors_at_start + SPARE_DESCRIPTORS);
    let descriptors_closed = wait_until("descriptors are closed", are_closed).is_ok();
    interrupt::check()?;
    let (cpu_before, rest) = (process.cpu_time()?, Duration::from_secs(3));
    sleep(rest)?;
    let cpu_at_rest = process.cpu_time_since(cpu_before)?.div_duration_f64(rest);

    let thirds @ [_, (middle, middle_open), (last, last_open)] = samples.thirds();
    let mut table = Table::new(["When", "Heap and stacks, MiB", "Descriptors"]);
    let at_rest = ("At rest afterwards", (process.heap_and_stacks()?, process.descriptors()?));
    let periods = ["First third", "Middle third", "Last third"].into_iter().zip(thirds);
    for (when, (heap, descriptors)) in periods.chain([at_rest]) {
        table.row([when.to_owned(), mebibytes(heap), descriptors.to_string()]);
    }
    table.print();
    paragraph(format_args!(
        "No wrong answer. {descriptors_at_start} descriptors at the start, {} MiB resident at the \
         peak, and {} of a core at rest afterwards. Its full sockets dropped {} datagrams.",
        mebibytes(process.peak_resident()?),
        percent(cpu_at_rest),
        grouped(fixture.server.dropped()? as f64),
    ));

    let status = fixture.server.sandbox.status(&fixture.unloop)?;
    let kernel_hits = status["kernel_cache"]["hits"].as_f64().unwrap_or_default();
    paragraph(format_args!("The kernel answered {} queries.", grouped(kernel_hits)));

    let checks = [
        (kernel_hits > 0.0 || !launch::may_use_kernel_cache(), "the kernel answered nothing"),
        (counts.iter().all(|count| !count.has_failures()), "requests went unanswered"),
        (last <= (middle * MEMORY_SLACK).max(middle + MEMORY_SLACK_BYTES), "memory grew"),
        (last_open <= middle_open + middle_open / 4 + SPARE_DESCRIPTORS, "descriptors grew"),
        (descriptors_closed, "descriptors stayed open"),
        (cpu_at_rest <= MAX_CPU_AT_REST, "the server is busy with no clients"),
        (!process.output().contains("panicked"), "a thread panicked"),
    ];
    let faults: Vec<_> = checks.iter().filter(|check| !check.0).map(|check| check.1).collect();
    if faults.is_empty() {
        paragraph("Passed.");
    } else {
        paragraph(format_args!("**Failed**: {}. The server's last output:", faults.join("; ")));
        paragraph(format_args!("```text\n{}\n```", process.last_output()));
    }
    Ok(faults.is_empty())
}

pub fn print_counts(counts: &[Count]) {
    let mut table =
        Table::new(["What", "Done", "Failed", "Failed for lack of descriptors", "Slowest, ms"]);
    for count in counts {
        let [done, failed, tolerated] =
            [count.done, count.failed, count.tolerated].map(|it| grouped(it as f64));
        let slowest = count.slowest.map_or("-".into(), |it| grouped(it.as_secs_f64() * 1e3));
        table.row([count.name.to_owned(), done, failed, tolerated, slowest]);
    }
    table.print();
}
