//! Two upstreams in order, on a path that loses packets. The first is right but often slow, and
//! the second is quick but gives other answers.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::Bench;
use crate::common::dns::{self, Query, Verdict};
use crate::common::names::Name;
use crate::common::quantile;
use crate::common::rough::{Conditions, Role, ZONE};
use crate::common::server::Server;
use crate::common::table::{Table, grouped, milliseconds, paragraph};
use crate::common::upstream::{Behaviour, Upstream};
use crate::generator::steady::{self, Schedule};
use crate::servers::{Executable, Program, Setup};
use crate::targets::{Goal, Targets};

const NAMES: u64 = 3_000;
const PER_SECOND: u32 = 200;
/// As long as glibc waits.
const TIMEOUT: Duration = Duration::from_secs(5);
/// For all the clients' threads to start.
const LEAD_TIME: Duration = Duration::from_millis(200);

struct Level {
    loss_percent: u8,
    /// Wrong answers and failures together.
    max_per_thousand: Option<f64>,
}

const LEVELS: [Level; 4] = [
    Level { loss_percent: 0, max_per_thousand: Some(0.0) },
    Level { loss_percent: 1, max_per_thousand: Some(0.0) },
    Level { loss_percent: 5, max_per_thousand: Some(3.0) },
    Level { loss_percent: 10, max_per_thousand: None },
];

/// One server at one level of loss, with upstreams of its own.
struct Trial {
    server: Server,
    upstreams: [Upstream; 2],
    loss: f64,
}

#[derive(Default)]
struct Outcome {
    server: String,
    wrong: u32,
    errors: u32,
    no_reply: u32,
    /// Of every query, whatever its reply. One with none counts as [`TIMEOUT`].
    latencies: Vec<Duration>,
    upstream_packets: u64,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let executables = bench.executables(&Program::FORWARDERS);
    if executables.is_empty() {
        return super::skip("no forwarder is among the servers");
    }
    let (names, seed) = (bench.options.scaled(NAMES), bench.options.seed);
    let query = |number| Query::a(&Name::numbered(number).under(ZONE)).with_id(number as u16);
    let queries: Vec<_> = (0..names).map(query).collect();

    let names = grouped(names as f64);
    paragraph(format_args!("{names} names for each row, {PER_SECOND} a second, with seed {seed}."));
    #[rustfmt::skip]
    let mut table = Table::new([
        "Server", "Loss", "Wrong", "Failed", "Of which no reply", "p50 ms", "p99 ms",
        "Packets per query",
    ]);
    // One level at a time: with all at once, waiting for a core shows in the median latency.
    for level in &LEVELS {
        let trials = executables.iter().map(|executable| Trial::start(bench, executable, level));
        let outcomes = run_side_by_side(&trials.collect::<Result<Vec<_>>>()?, &queries, seed)?;
        level.add_targets(&mut bench.targets, &outcomes);
        for mut outcome in outcomes {
            table.row([
                outcome.server.clone(),
                format!("{}%", level.loss_percent),
                grouped(outcome.wrong.into()),
                grouped((outcome.errors + outcome.no_reply).into()),
                grouped(outcome.no_reply.into()),
                milliseconds(quantile(&mut outcome.latencies, 0.5)),
                milliseconds(quantile(&mut outcome.latencies, 0.99)),
                format!("{:.3}", outcome.upstream_packets as f64 / queries.len() as f64),
            ]);
        }
    }
    table.print();
    Ok(())
}

fn run_side_by_side(trials: &[Trial], queries: &[Query], seed: u64) -> Result<Vec<Outcome>> {
    let (start, interval) = (Instant::now() + LEAD_TIME, Duration::from_secs(1) / PER_SECOND);
    // The servers share a core, so their queries are staggered and none waits for another's.
    let stagger = interval / u32::try_from(trials.len())?;
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (index, trial) in (0..).zip(trials) {
            let schedule = Schedule { start: start + stagger * index, interval, timeout: TIMEOUT };
            threads.push(scope.spawn(move || {
                trial
                    .run(queries, &schedule, seed)
                    .map_err(|error| trial.server.annotate_error(error))
            }));
        }
        threads.into_iter().map(|thread| thread.join().expect("a trial does not panic")).collect()
    })
}

impl Trial {
    /// The upstreams are quick and lossless for now, so that every server starts with both up.
    fn start(bench: &Bench, executable: &Executable, level: &Level) -> Result<Self> {
        let (first, second) = (Upstream::start()?, Upstream::start()?);
        let setup = Setup { second_upstream: Some(second.address), ..Setup::new(first.address) };
        Ok(Self {
            server: bench.start_executable(executable, &setup)?,
            upstreams: [first, second],
            loss: f64::from(level.loss_percent) / 100.0,
        })
    }

    fn run(&self, queries: &[Query], schedule: &Schedule, seed: u64) -> Result<Outcome> {
        for (upstream, role) in self.upstreams.iter().zip([Role::First, Role::Second]) {
            upstream.set_behaviour(Behaviour::Rough(Conditions { role, loss: self.loss, seed }));
        }
        let packets = || self.upstreams.iter().map(Upstream::queries).sum::<u64>();
        let packets_before = packets();
        let replies = steady::ask_each(self.server.address(), queries, schedule)?;
        let mut outcome = Outcome {
            server: self.server.name.clone(),
            upstream_packets: packets() - packets_before,
            ..Outcome::default()
        };
        self.server.process.ensure_running()?;
        ensure!(self.server.dropped()? == 0, "its socket overflowed, so queries were lost");

        for (query, reply) in queries.iter().zip(replies) {
            outcome.latencies.push(reply.as_ref().map_or(TIMEOUT, |reply| reply.latency));
            match reply {
                Some(reply) => outcome.check_reply(query, &reply.bytes)?,
                None => outcome.no_reply += 1,
            }
        }
        Ok(outcome)
    }
}

impl Outcome {
    fn check_reply(&mut self, query: &Query, reply: &[u8]) -> Result<()> {
        if dns::is_error(reply) {
            self.errors += 1;
        } else if query.expecting_different_answer().check_reply(reply) == Verdict::Right {
            self.wrong += 1;
        } else if query.check_reply(reply) != Verdict::Right {
            bail!("neither upstream gave this answer: {}", query.describe_mismatch(reply));
        }
        Ok(())
    }

    fn wrong_or_failed(&self) -> u32 {
        self.wrong + self.errors + self.no_reply
    }
}

impl Level {
    fn add_targets(&self, targets: &mut Targets, outcomes: &[Outcome]) {
        let of = |program: Program| outcomes.iter().find(|it| it.server == program.name());
        let Some(ours) = of(Program::Unloop) else { return };
        let what = format!("{}% loss, wrong or failed", self.loss_percent);
        let count = f64::from(ours.wrong_or_failed());
        if let Some(most) = self.max_per_thousand {
            let per_thousand = count * 1000.0 / ours.latencies.len() as f64;
            targets.figure(&format!("{what} in 1,000"), per_thousand, Goal::AtMost(most));
        }
        let peers = Program::PEERS.into_iter().filter_map(of);
        if let Some(best) = peers.min_by_key(|peer| peer.wrong_or_failed()) {
            let what = format!("{what} against the best peer, {}", best.server);
            targets.figure(&what, count, Goal::AtMost(best.wrong_or_failed().into()));
        }
    }
}
