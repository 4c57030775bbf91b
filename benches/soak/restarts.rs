//! One hand-over after another, under the well-behaved clients. It is a run of its own, because
//! restarts would hide a leak.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::clients::Kind;
use crate::common::interrupt::{sleep, wait_until};
use crate::common::process::Process;
use crate::common::table::paragraph;
use crate::common::upstream::Upstream;
use crate::fixture::Fixture;
use crate::report::{self, Count};

const PAUSE: Duration = Duration::from_millis(200);

/// Says whether every query was answered.
pub fn run(unloop: PathBuf, length: Duration) -> Result<bool> {
    let upstream = Upstream::start()?;
    let fixture = &Fixture::start(unloop, upstream.address, length)?;
    let mut newest = None;
    let counts = thread::scope(|scope| {
        let clients = Kind::ALL
            .map(|kind| scope.spawn(move || fixture.end_on_error(kind.keep_asking(fixture))));
        let mut counts = vec![fixture.end_on_error(replace_repeatedly(fixture, &mut newest))?];
        for client in clients {
            counts.extend(client.join().map_err(|_| anyhow!("a thread panicked"))??);
        }
        anyhow::Ok(counts)
    })?;
    paragraph(format_args!("### Hand-overs for {length:?}"));
    report::print_counts(&counts);
    let has_passed = !counts.iter().any(Count::has_failures);
    paragraph(if has_passed { "Passed." } else { "**Failed**: requests went unanswered." });
    Ok(has_passed)
}

fn replace_repeatedly(fixture: &Fixture, newest: &mut Option<Process>) -> Result<Count> {
    let (mut count, sandbox) = (Count::new("Hand-overs"), &fixture.server.sandbox);
    for workers in [1, 3, 2].into_iter().cycle().take_while(|_| fixture.is_running()) {
        let mut command = sandbox.unloop_serve(&fixture.unloop, workers);
        let successor = Process::spawn(command.arg("--replace"), sandbox.dir(), &[])?;
        let old = newest.as_ref().unwrap_or(&fixture.server.process);
        let took = wait_until("the old daemon exits", || Ok(old.ensure_running().is_err()))?;
        ensure!(successor.ensure_running().is_ok(), "{}", successor.last_output());
        count.record(fixture, true, false, took);
        *newest = Some(successor);
        sleep(PAUSE)?;
    }
    Ok(count)
}
