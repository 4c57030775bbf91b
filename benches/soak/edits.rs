//! Reloads and override edits, each of which must take effect.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::common::dns::Query;
use crate::common::interrupt;
use crate::common::names::mix;
use crate::common::server::OVERRIDE_FILE;
use crate::fixture::{EDITED_ZONE, Fixture};
use crate::report::Count;

const PAUSE: Duration = Duration::from_millis(200);
const OVERRIDDEN_NAME: &str = "registry.test";
const KILLED_NAME: &str = "killed.test";
/// A third of the clients' names are in it.
const OVERRIDDEN_ZONE: &str = "example.org";

pub fn repeat(fixture: &Fixture) -> Result<Vec<Count>> {
    let mut reloads = Count::new("Reloads");
    let mut overrides = Count::new("Override edits");
    for generation in (1..).take_while(|_| fixture.is_running()) {
        let address = Ipv4Addr::from_bits(10 << 24 | generation);
        let reload = || {
            fixture.write_corefile(address)?;
            fixture.server.process.signal(Signal::USR1)
        };
        edit(fixture, &mut reloads, &Query::local(EDITED_ZONE, address), reload)?;
        kill_writers(fixture, generation)?;
        let set = || edit_override(fixture, address, generation);
        edit(fixture, &mut overrides, &Query::local(OVERRIDDEN_NAME, address), set)?;
        interrupt::sleep(PAUSE)?;
    }
    Ok(vec![reloads, overrides])
}

/// Makes an edit and waits until it takes effect. One that never does ends the soak.
fn edit(
    fixture: &Fixture,
    count: &mut Count,
    expected: &Query,
    make: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // A server without descriptors cannot read its files.
    let _guard = fixture.descriptors.lock();
    make()?;
    count.record(fixture, true, false, fixture.server.wait_for_answer(expected)?);
    Ok(())
}

/// Kills `override set` calls at some point of their race, and checks that no line is lost.
fn kill_writers(fixture: &Fixture, generation: u32) -> Result<()> {
    let start = |address| {
        let mut command = fixture.server.sandbox.unloop(&fixture.unloop);
        command.args(["override", "set", "--host", KILLED_NAME, address]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    };
    let file = fixture.server.sandbox.dir().join(OVERRIDE_FILE);
    let other_lines = || -> Vec<String> {
        let text = fs::read_to_string(&file).unwrap_or_default();
        text.lines().filter(|line| !line.contains(KILLED_NAME)).map(Into::into).collect()
    };
    let before = other_lines();
    let writers = [start("192.0.2.1")?, start("192.0.2.2")?];
    std::thread::sleep(Duration::from_micros(mix(generation.into()) % 10_000));
    for mut writer in writers {
        writer.kill()?;
        writer.wait()?;
    }
    ensure!(before.is_empty() || other_lines() == before, "a killed writer damaged the override");
    Ok(())
}

fn edit_override(fixture: &Fixture, address: Ipv4Addr, generation: u32) -> Result<()> {
    let run = |arguments: &[&str]| fixture.server.sandbox.run_unloop(&fixture.unloop, arguments);
    let second = fixture.second.address.to_string();
    match generation % 8 {
        1 => run(&["override", "set", "--zone", OVERRIDDEN_ZONE, &second])?,
        5 => run(&["override", "unset", "--zone", OVERRIDDEN_ZONE])?,
        _ => {}
    }
    run(&["override", "set", "--host", OVERRIDDEN_NAME, &address.to_string()])
}
