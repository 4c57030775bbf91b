//! A repeating cycle of faults: the first upstream falls silent, dies and loops, the
//! clock jumps, no file can be written, and descriptors run out.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::clock;
use crate::common::interrupt::{sleep, wait_until};
use crate::common::upstream::{Behaviour, Upstream};
use crate::fixture::Fixture;
use crate::report::Count;

const FAULT: Duration = Duration::from_secs(2);
/// For the server to notice that descriptors are back.
const RECOVERY: Duration = Duration::from_secs(1);

pub fn cycle(fixture: &Fixture, mut first: Upstream) -> Result<Vec<Count>> {
    let mut returns = Count::new("Returns to the first upstream");
    let mut found = Count::new("Loops found");
    let mut healed = Count::new("Loops healed");
    let is_looping = || fixture.server.sandbox.reports_loop(&fixture.unloop);
    let record = |count: &mut Count, took| count.record(fixture, true, false, took);
    for days_ahead in [400, -400].into_iter().cycle().take_while(|_| fixture.is_running()) {
        clock::set(&fixture.server.sandbox, days_ahead)?;
        refuse_writes(fixture)?;

        first.set_behaviour(Behaviour::Silent);
        sleep(FAULT)?;
        first.set_behaviour(Behaviour::Answer);
        record(&mut returns, wait_until_used_again(fixture, &first)?);

        let address = first.address;
        drop(first);
        sleep(FAULT)?;
        first = Upstream::start_at(address)?;
        record(&mut returns, wait_until_used_again(fixture, &first)?);

        first.set_behaviour(Behaviour::ForwardBack(fixture.server.address()));
        // Once the clients have left, there is no query to expose it.
        let took = wait_until("the loop is found", || Ok(is_looping()? || !fixture.is_running()))?;
        if !fixture.is_running() {
            break;
        }
        record(&mut found, took);
        sleep(FAULT)?;
        first.set_behaviour(Behaviour::Answer);
        record(&mut healed, wait_until("the loop heals", || Ok(!is_looping()?))?);

        exhaust_descriptors(fixture)?;
        record(&mut returns, wait_until_used_again(fixture, &first)?);
    }
    Ok(vec![returns, found, healed])
}

/// Waits until the first upstream gets more queries than probes and health checks could explain.
fn wait_until_used_again(fixture: &Fixture, first: &Upstream) -> Result<Duration> {
    const QUERIES: u64 = 100;
    let before = first.queries();
    wait_until("the first upstream is used again", || {
        Ok(first.queries() - before > QUERIES || !fixture.is_running())
    })
}

/// Fails every write to a file, as a full disk does. The server's output is such a file.
fn refuse_writes(fixture: &Fixture) -> Result<()> {
    let pid = Some(fixture.server.process.pid());
    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Fsize) };
    let usual = prlimit(pid, Resource::Fsize, none)?;
    sleep(FAULT)?;
    prlimit(pid, Resource::Fsize, usual)?;
    Ok(())
}

/// Leaves the server unable to open anything, by lowering its limit below what it holds.
fn exhaust_descriptors(fixture: &Fixture) -> Result<()> {
    let _guard = fixture.descriptors.lock();
    let pid = Some(fixture.server.process.pid());
    fixture.toggle_descriptor_outage();
    let few = Rlimit { current: Some(8), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(pid, Resource::Nofile, few)?;
    sleep(FAULT)?;
    prlimit(pid, Resource::Nofile, usual)?;
    sleep(RECOVERY)?;
    fixture.toggle_descriptor_outage();
    Ok(())
}
