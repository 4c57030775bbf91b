//! Interleaved rounds: each server takes a short turn, again and again, so that all meet the same
//! noise.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::common::server::Server;
use crate::common::table::{Table, grouped, mebibytes, percent};
use crate::common::upstream::Upstream;
use crate::common::{median, quantile};
use crate::generator::LoadStats;
use crate::options::Options;
use crate::servers::Program;

/// Load before each turn, which wakes the server and refills the processor's caches.
const WARM_UP: Duration = Duration::from_millis(50);

/// What one server achieved, in one turn or as the median of all.
#[derive(Clone, Copy)]
pub struct Figures {
    pub per_second: f64,
    pub per_cpu_second: f64,
    /// In cores. Well under one means that the load, not the server, set the pace.
    busy: f64,
    pub p50: Duration,
    p99: Duration,
}

pub struct ServerResult {
    name: String,
    turns: Vec<Figures>,
    right: u64,
    unanswered: u64,
    forwarded: u64,
    heap_and_stacks: f64,
    peak_resident: f64,
}

pub struct Comparison(Vec<ServerResult>);

/// Runs the rounds and prints their table. `drive` loads one server for a given time.
pub fn compare(
    options: &Options,
    servers: &[Server],
    upstream: &Upstream,
    mut drive: impl FnMut(&Server, Duration) -> Result<LoadStats>,
) -> Result<Comparison> {
    let mut results: Vec<_> = servers.iter().map(ServerResult::new).collect();
    for round in 0..usize::from(options.rounds) {
        for position in 0..servers.len() {
            // A different server goes first each round.
            let index = (round + position) % servers.len();
            let (server, result) = (&servers[index], &mut results[index]);
            let turn = drive(server, WARM_UP).and_then(|_| {
                result.take_turn(server, upstream, || drive(server, options.seconds))
            });
            turn.map_err(|error| server.annotate_error(error))?;
        }
    }
    let results = Comparison(results);
    results.print();
    Ok(results)
}

impl ServerResult {
    fn new(server: &Server) -> Self {
        let name = server.name.clone();
        Self {
            name,
            turns: Vec::new(),
            right: 0,
            unanswered: 0,
            forwarded: 0,
            heap_and_stacks: 0.0,
            peak_resident: 0.0,
        }
    }

    fn take_turn(
        &mut self,
        server: &Server,
        upstream: &Upstream,
        drive: impl FnOnce() -> Result<LoadStats>,
    ) -> Result<()> {
        let forwarded_before = upstream.queries();
        let cpu_before = server.process.cpu_time()?;
        let mut stats = drive()?;
        let cpu = server.process.cpu_time_since(cpu_before)?.as_secs_f64();
        ensure!(stats.right > 0, "none of {} queries was answered", stats.unanswered);
        let (right, elapsed) = (stats.right as f64, stats.elapsed.as_secs_f64());
        self.turns.push(Figures {
            per_second: right / elapsed,
            per_cpu_second: right / cpu,
            busy: cpu / elapsed,
            p50: quantile(&mut stats.latencies, 0.5),
            p99: quantile(&mut stats.latencies, 0.99),
        });
        self.right += stats.right;
        self.unanswered += stats.unanswered;
        self.forwarded += upstream.queries() - forwarded_before;
        self.heap_and_stacks = server.process.heap_and_stacks()?;
        self.peak_resident = server.process.peak_resident()?;
        Ok(())
    }

    /// The median of each round's ratio. Noise that lasts a round or more cancels out.
    pub fn ratio_to(&self, other: &Self, figure: fn(&Figures) -> f64) -> f64 {
        median(self.turns.iter().zip(&other.turns).map(|(own, its)| figure(own) / figure(its)))
    }

    pub fn medians(&self) -> Figures {
        let turns = || self.turns.iter();
        Figures {
            per_second: median(turns().map(|turn| turn.per_second)),
            per_cpu_second: median(turns().map(|turn| turn.per_cpu_second)),
            busy: median(turns().map(|turn| turn.busy)),
            p50: median(turns().map(|turn| turn.p50)),
            p99: median(turns().map(|turn| turn.p99)),
        }
    }

    /// How far the typical turn was from the median.
    fn spread(&self) -> f64 {
        let middle = self.medians().per_second;
        median(self.turns.iter().map(|turn| (turn.per_second / middle - 1.0).abs()))
    }
}

impl Comparison {
    pub fn named(&self, name: &str) -> Option<&ServerResult> {
        self.0.iter().find(|result| result.name == name)
    }

    pub fn of(&self, program: Program) -> Option<&ServerResult> {
        self.named(program.name())
    }

    pub fn fastest_peer(&self) -> Option<&ServerResult> {
        let peers = Program::PEERS.into_iter().filter_map(|peer| self.of(peer));
        peers.max_by(|a, b| a.medians().per_second.total_cmp(&b.medians().per_second))
    }

    fn print(&self) {
        #[rustfmt::skip]
        let mut table = Table::new([
            "Server", "Replies/s", "Spread", "To the first", "Per CPU-second", "CPU", "p50 µs",
            "p99 µs", "Heap and stacks, MiB", "Peak resident, MiB", "Forwarded", "Unanswered",
        ]);
        let microseconds = |latency: Duration| match latency {
            Duration::ZERO => "-".to_owned(),
            _ => grouped(latency.as_secs_f64() * 1e6),
        };
        for result in &self.0 {
            let figures = result.medians();
            table.row([
                result.name.clone(),
                grouped(figures.per_second),
                format!("±{}", percent(result.spread())),
                format!("{:.3}", result.ratio_to(&self.0[0], |turn| turn.per_second)),
                grouped(figures.per_cpu_second),
                format!("{:.0}%", figures.busy * 100.0),
                microseconds(figures.p50),
                microseconds(figures.p99),
                mebibytes(result.heap_and_stacks),
                mebibytes(result.peak_resident),
                percent(result.forwarded as f64 / result.right as f64),
                grouped(result.unanswered as f64),
            ]);
        }
        table.print();
    }
}
