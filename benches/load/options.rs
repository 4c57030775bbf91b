//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

use crate::common::launch::{self, CommonOptions};
use crate::servers::Program;
use crate::workloads::Workload;

/// Measures unloop beside a bare responder and whichever of its peers are installed.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_name = "WORKLOAD", value_delimiter = ',')]
    workloads: Vec<Workload>,

    /// The servers to measure [default: all that are installed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub servers: Vec<Program>,

    /// Another build of unloop, to compare with the first
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = launch::existing)]
    pub beside: Vec<PathBuf>,

    /// How many turns each server gets
    #[arg(long, value_name = "N", default_value_t = 61, value_parser = value_parser!(u16).range(1..))]
    pub rounds: u16,

    /// The length of a turn
    #[arg(long, value_name = "S", default_value = "0.1", value_parser = launch::seconds)]
    pub seconds: Duration,

    /// Shrink the large data sets: names in memory, hosts lines, zones, Services and `rough`
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u64).range(2..=100))]
    scale: u64,

    /// Chooses the delays and losses of `rough`
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,

    /// Also draw the replies per second as an SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    #[command(flatten)]
    pub common: CommonOptions,
}

impl Options {
    pub fn workloads(&self) -> Vec<Workload> {
        if self.workloads.is_empty() { Workload::value_variants() } else { &self.workloads }.into()
    }

    pub fn scaled(&self, full_size: u64) -> u64 {
        full_size * self.scale / 100
    }

    /// As long as all of one server's turns, for what is measured in one go.
    pub fn all_rounds(&self) -> Duration {
        self.seconds * u32::from(self.rounds)
    }
}
