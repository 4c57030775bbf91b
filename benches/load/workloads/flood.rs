//! One client floods a silent upstream with new names, while another asks for cached ones.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::client::Client;
use crate::common::dns::Query;
use crate::common::flood::Flood;
use crate::common::names::Name;
use crate::common::table::{Table, grouped, mebibytes, milliseconds, paragraph};
use crate::common::upstream::{Behaviour, Upstream};
use crate::common::{MIB, interrupt, quantile};
use crate::generator::{LoadStats, TIMEOUT, udp};
use crate::servers::{Program, Setup};
use crate::targets::Goal;
use crate::{Bench, queries};

const PER_SECOND: f64 = 50_000.0;
/// The flood is reported in stages, which show whether memory levels off.
const STAGES: u32 = 3;
const HIT_INTERVAL: Duration = Duration::from_micros(500);

pub fn run(bench: &mut Bench) -> Result<()> {
    let upstream = Upstream::start()?;
    let server = bench.start(Program::Unloop, &Setup::new(upstream.address))?;
    udp::ask_all(&server, &upstream, queries::each_popular_name())?;
    upstream.set_behaviour(Behaviour::Silent);

    #[rustfmt::skip]
    let mut table = Table::new([
        "Until", "Flood/s", "Heap and stacks, MiB", "Peak resident, MiB", "Descriptors",
        "Hits answered", "Unanswered", "p99 ms",
    ]);
    let mut client = Client::udp(0, server.address(), TIMEOUT)?;
    let mut names = queries::popular_names();
    let mut flood = Flood::new(server.address(), "flood.test", PER_SECOND)?;
    let (length, mut unanswered) = (bench.options.all_rounds(), 0);
    for stage in 1..=STAGES {
        let (start, sent_before, mut hits) = (Instant::now(), flood.sent, LoadStats::default());
        let is_running = || start.elapsed() < length && interrupt::check().is_ok();
        let asked = thread::scope(|scope| {
            scope.spawn(|| flood.send_while(is_running));
            names.by_ref().take_while(|_| is_running()).try_for_each(|query| {
                hits.ask(&mut client, &query)?;
                interrupt::sleep(HIT_INTERVAL)
            })
        });
        asked.map_err(|error| server.annotate_error(error))?;
        unanswered += hits.unanswered;
        table.row([
            format!("{:?}", length * stage),
            grouped((flood.sent - sent_before) as f64 / length.as_secs_f64()),
            mebibytes(server.process.heap_and_stacks()?),
            mebibytes(server.process.peak_resident()?),
            grouped(server.process.descriptors()? as f64),
            grouped(hits.right as f64),
            grouped(hits.unanswered as f64),
            milliseconds(quantile(&mut hits.latencies, 0.99)),
        ]);
    }
    table.print();

    upstream.set_behaviour(Behaviour::Answer);
    let recovery = server.wait_for_answer(&Query::a(&Name::fresh()))?;
    paragraph(format_args!(
        "A new name was answered {} ms after the upstream came back.",
        milliseconds(recovery)
    ));
    let (peak, targets) = (server.process.peak_resident()?, &mut bench.targets);
    targets.figure("Flood, peak resident MiB", peak / MIB, Goal::AtMost(64.0));
    targets.figure("Flood, hits unanswered", unanswered as f64, Goal::AtMost(0.0));
    targets.figure("Flood, seconds to recover", recovery.as_secs_f64(), Goal::AtMost(1.0));
    Ok(())
}
