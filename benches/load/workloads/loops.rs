//! A healthy upstream starts to forward queries back, and the very next query is timed.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Bench;
use crate::common::client::Client;
use crate::common::dns::{Query, Verdict};
use crate::common::interrupt::{sleep, wait_until};
use crate::common::names::Name;
use crate::common::server::Sandbox;
use crate::common::table::{Table, milliseconds};
use crate::common::upstream::{Behaviour, Upstream};
use crate::common::{corefile, median};
use crate::servers::Program;
use crate::targets::Goal;

const TIMEOUT: Duration = Duration::from_secs(10);
/// For the probes that follow a start to end, so that they do not find the loop first.
const STARTUP_DELAY: Duration = Duration::from_millis(100);

struct Case {
    name: &'static str,
    connect: fn(usize, SocketAddr, Duration) -> io::Result<Client>,
    has_second_upstream: bool,
}

const CASES: [Case; 3] = [
    Case {
        name: "UDP, a second upstream answers",
        connect: Client::udp,
        has_second_upstream: true,
    },
    Case {
        name: "TCP, a second upstream answers",
        connect: Client::tcp,
        has_second_upstream: true,
    },
    Case {
        name: "UDP, no other upstream: SERVFAIL",
        connect: Client::udp,
        has_second_upstream: false,
    },
];

struct Timing {
    before: Duration,
    exposing: Duration,
    after: Duration,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut table =
        Table::new(["Case", "Before, ms", "Exposing, ms", "Exposing, worst ms", "Next query, ms"]);
    let mut worst_of_all = Duration::ZERO;
    for case in &CASES {
        let rounds = (0..bench.options.rounds).map(|_| case.time(bench));
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        let typical = |part: fn(&Timing) -> Duration| milliseconds(median(rounds.iter().map(part)));
        let worst = rounds.iter().map(|round| round.exposing).max().unwrap_or_default();
        worst_of_all = worst_of_all.max(worst);
        table.row([
            case.name.to_owned(),
            typical(|round| round.before),
            typical(|round| round.exposing),
            milliseconds(worst),
            typical(|round| round.after),
        ]);
    }
    table.print();
    let worst = worst_of_all.as_secs_f64() * 1e3;
    bench.targets.figure("The query that exposes a loop, worst ms", worst, Goal::AtMost(50.0));
    Ok(())
}

impl Case {
    fn time(&self, bench: &Bench) -> Result<Timing> {
        let (first, second, sandbox) = (Upstream::start()?, Upstream::start()?, Sandbox::new()?);
        let (forward, expected) = if self.has_second_upstream {
            (corefile::forward_in_order(first.address, second.address), Verdict::Right)
        } else {
            (corefile::forward(first.address), Verdict::Failed)
        };
        let config = corefile::block(".", sandbox.address, &format!("cache\n{forward}"));
        let server = bench.launch(Program::Unloop, sandbox, &config, 1)?;
        server.wait_for_answer(&Query::a(&Name::fresh()))?;
        sleep(STARTUP_DELAY)?;

        let mut client = (self.connect)(1, server.address(), TIMEOUT)?;
        let mut time_a_query = |expected| {
            let (query, start) = (Query::a(&Name::fresh()), Instant::now());
            let verdict = client.ask(&query)?;
            ensure!(verdict == expected, "{}: `{query}` was {verdict:?}", self.name);
            Ok(start.elapsed())
        };
        let mut measure = || {
            let before = time_a_query(Verdict::Right)?;
            first.set_behaviour(Behaviour::ForwardBack(server.address()));
            let (exposing, after) = (time_a_query(expected)?, time_a_query(expected)?);
            let unloop = &bench.options.common.unloop;
            wait_until("the loop is reported", || server.sandbox.reports_loop(unloop))?;
            Ok(Timing { before, exposing, after })
        };
        measure().map_err(|error| server.annotate_error(error))
    }
}
