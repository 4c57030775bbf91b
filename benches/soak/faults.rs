//! One fault after another, round and round: the first upstream falls silent, dies and loops, the
//! clock jumps, no file can be written, and descriptors run out.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::clock;
use crate::common::interrupt::{sleep, wait_until};
use crate::common::upstream::{Behaviour, Upstream};
use crate::report::Count;
use crate::world::World;

const FAULT: Duration = Duration::from_secs(2);
/// For the server to notice that descriptors are back.
const RECOVERY: Duration = Duration::from_secs(1);

pub fn cycle(world: &World, mut first: Upstream) -> Result<Vec<Count>> {
    let mut returns = Count::new("Returns to the first upstream");
    let mut found = Count::new("Loops found");
    let mut healed = Count::new("Loops healed");
    let is_looping = || world.server.site.reports_loop(&world.unloop);
    let record = |count: &mut Count, took| count.record(world, true, false, took);
    for days_ahead in [400, -400].into_iter().cycle().take_while(|_| world.goes_on()) {
        clock::set(&world.server.site, days_ahead)?;
        refuse_writes(world)?;

        first.behave(Behaviour::Silent);
        sleep(FAULT)?;
        first.behave(Behaviour::Answer);
        record(&mut returns, await_return(world, &first)?);

        let address = first.address;
        drop(first);
        sleep(FAULT)?;
        first = Upstream::start_at(address)?;
        record(&mut returns, await_return(world, &first)?);

        first.behave(Behaviour::HandBack(world.server.address()));
        // Once the clients have left, there is no query to expose it.
        let took = wait_until("the loop is found", || Ok(is_looping()? || !world.goes_on()))?;
        if !world.goes_on() {
            break;
        }
        record(&mut found, took);
        sleep(FAULT)?;
        first.behave(Behaviour::Answer);
        record(&mut healed, wait_until("the loop heals", || Ok(!is_looping()?))?);

        starve(world)?;
        record(&mut returns, await_return(world, &first)?);
    }
    Ok(vec![returns, found, healed])
}

/// Waits until the first upstream gets more queries than probes and health checks could explain.
fn await_return(world: &World, first: &Upstream) -> Result<Duration> {
    const QUERIES: u64 = 100;
    let before = first.queries();
    wait_until("the first upstream is used again", || {
        Ok(first.queries() - before > QUERIES || !world.goes_on())
    })
}

/// Fails every write to a file, as a full disk does. The server's output is such a file.
fn refuse_writes(world: &World) -> Result<()> {
    let pid = Some(world.server.process.pid());
    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Fsize) };
    let usual = prlimit(pid, Resource::Fsize, none)?;
    sleep(FAULT)?;
    prlimit(pid, Resource::Fsize, usual)?;
    Ok(())
}

/// Leaves the server unable to open anything, by lowering its limit below what it holds.
fn starve(world: &World) -> Result<()> {
    let _turn = world.descriptors.lock();
    let pid = Some(world.server.process.pid());
    world.toggle_starvation();
    let few = Rlimit { current: Some(8), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(pid, Resource::Nofile, few)?;
    sleep(FAULT)?;
    prlimit(pid, Resource::Nofile, usual)?;
    sleep(RECOVERY)?;
    world.toggle_starvation();
    Ok(())
}
