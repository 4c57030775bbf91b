//! Measures unloop beside a bare responder and its peers. `benches/README.md` has the method.

mod chart;
#[allow(dead_code, reason = "the soak uses the rest")]
#[path = "../common/mod.rs"]
mod common;
mod comparison;
mod cores;
mod generator;
mod options;
mod queries;
mod servers;
mod targets;
mod workloads;

use std::fs;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;

use chart::Chart;
use common::table::{paragraph, progress};
use common::{interrupt, launch};
use cores::Cores;
use options::Options;
use servers::{Programs, bare};
use targets::Targets;

/// What every workload is given.
struct Bench {
    options: Options,
    cores: Cores,
    programs: Programs,
    targets: Targets,
    chart: Chart,
}

fn main() -> ExitCode {
    if let Some(responder) = bare::Responder::from_arguments() {
        return responder.run();
    }
    if let Some(code) = workloads::kernel::glibc::run_if_asked() {
        return code;
    }
    let options = Options::parse();
    launch::main(|| run(options))
}

fn run(options: Options) -> Result<bool> {
    let start = Instant::now();
    let mut bench = Bench {
        cores: Cores::claim()?,
        programs: Programs::find(&options)?,
        options,
        targets: Targets::new(),
        chart: Chart::default(),
    };
    let conditions = conditions(&bench);
    paragraph(&conditions);
    paragraph(format_args!("Servers: {}.", bench.programs.versions().join(", ")));

    let mut all_ran = true;
    for workload in bench.options.workloads() {
        if let Err(error) = workload.run(&mut bench) {
            interrupt::check()?;
            paragraph(format_args!("**Failed.**\n\n```text\n{error:#}\n```"));
            all_ran = false;
        }
    }
    bench.targets.print();
    if let Some(path) = &bench.options.chart {
        fs::write(path, bench.chart.svg(&conditions))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    progress(format_args!("Took {:.0?}.", start.elapsed()));
    Ok(all_ran)
}

fn conditions(bench: &Bench) -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let system = rustix::system::uname();
    format!(
        "{}, {} cores, Linux {}, {}. Medians of {} × {:?}.",
        model.map_or("Unknown processor", |(_, model)| model),
        bench.cores.all().len(),
        system.release().to_string_lossy(),
        if launch::is_isolated() { "loopback in a network namespace" } else { "loopback" },
        bench.options.rounds,
        bench.options.seconds,
    )
}
