//! Keeps one unloop under mixed load and faults, and checks its answers, memory and descriptors.

mod bad_clients;
mod clients;
mod clock;
#[allow(dead_code, reason = "the load benchmark uses the rest")]
#[path = "../common/mod.rs"]
mod common;
mod edits;
mod faults;
mod fixture;
mod report;
mod restarts;

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Parser;

use clients::Kind;
use common::launch::{self, CommonOptions};
use common::upstream::Upstream;
use fixture::Fixture;
use report::Samples;

/// Keeps one unloop under mixed load and faults, and checks its answers, memory and descriptors.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench soak --")]
struct Options {
    /// How long to go on. Trends mean little in under a minute
    #[arg(long, value_name = "S", default_value = "600", value_parser = launch::seconds)]
    seconds: Duration,

    /// Queries a second for the silent upstream. Lower it for a slow build or machine
    #[arg(long, value_name = "N", default_value_t = 5_000)]
    flood: u32,

    #[command(flatten)]
    common: CommonOptions,
}

fn main() -> ExitCode {
    let options = Options::parse();
    launch::main(|| run(options))
}

fn run(options: Options) -> Result<bool> {
    let survives_restarts = restarts::run(options.common.unloop.clone(), options.seconds / 10)?;
    let first = Upstream::start()?;
    let fixture = Fixture::start(options.common.unloop, first.address, options.seconds)?;
    let passes = soak(&fixture, first, options.flood);
    Ok(passes.map_err(|error| fixture.server.annotate_error(error))? && survives_restarts)
}

fn soak(fixture: &Fixture, first: Upstream, flood: u32) -> Result<bool> {
    let descriptors_at_start = fixture.server.process.descriptors()?;
    let (samples, counts) = thread::scope(|scope| {
        let mut activities = vec![
            scope.spawn(|| fixture.end_on_error(faults::cycle(fixture, first))),
            scope.spawn(|| fixture.end_on_error(edits::repeat(fixture))),
            scope.spawn(|| fixture.end_on_error(bad_clients::flood(fixture, flood))),
            scope.spawn(|| fixture.end_on_error(bad_clients::misbehave(fixture))),
        ];
        for kind in Kind::ALL {
            activities.push(scope.spawn(move || fixture.end_on_error(kind.keep_asking(fixture))));
        }
        let samples = fixture.end_on_error(Samples::take(fixture));
        let counts = activities
            .into_iter()
            .map(|activity| activity.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked"))));
        (samples, counts.collect::<Result<Vec<_>>>())
    });
    report::print(fixture, &counts?.concat(), &samples?, descriptors_at_start)
}
