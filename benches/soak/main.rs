//! Keeps one unloop under mixed load and faults, and checks its answers, memory and descriptors.

mod clients;
mod clock;
#[allow(dead_code, reason = "the load benchmark uses the rest")]
#[path = "../common/mod.rs"]
mod common;
mod edits;
mod faults;
mod nuisances;
mod report;
mod world;

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Parser;

use clients::Kind;
use common::launch::{self, Shared};
use common::upstream::Upstream;
use report::Samples;
use world::World;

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
    shared: Shared,
}

fn main() -> ExitCode {
    let options = Options::parse();
    launch::main(|| run(options))
}

fn run(options: Options) -> Result<bool> {
    let first = Upstream::start()?;
    let world = World::start(options.shared.unloop, first.address, options.seconds)?;
    soak(&world, first, options.flood).map_err(|error| world.server.blame(error))
}

fn soak(world: &World, first: Upstream, flood: u32) -> Result<bool> {
    let descriptors_at_start = world.server.process.descriptors()?;
    let (samples, counts) = thread::scope(|scope| {
        let mut activities = vec![
            scope.spawn(|| world.end_on_error(faults::cycle(world, first))),
            scope.spawn(|| world.end_on_error(edits::repeat(world))),
            scope.spawn(|| world.end_on_error(nuisances::flood(world, flood))),
            scope.spawn(|| world.end_on_error(nuisances::bad_clients(world))),
        ];
        for kind in Kind::ALL {
            activities.push(scope.spawn(move || world.end_on_error(kind.keep_asking(world))));
        }
        let samples = world.end_on_error(Samples::take(world));
        let counts = activities
            .into_iter()
            .map(|activity| activity.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked"))));
        (samples, counts.collect::<Result<Vec<_>>>())
    });
    report::print(world, &counts?.concat(), &samples?, descriptors_at_start)
}
