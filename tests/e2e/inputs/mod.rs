//! What users write: the override and its command, resolv.conf files, and the Corefile.

mod as_saved;
mod config_maps;
mod corefile;
mod crashes;
mod live_edits;
mod override_command;
mod override_feedback;
mod precedence;
mod resolv_conf;
mod state_dir;

use crate::support::*;

/// The override file, relative to a sandbox.
const OVERRIDE: &str = "state/upstreams.conf";

/// What the three upstreams of [`upstreams`] answer.
const STOCK: &str = "192.0.2.1";
const FIRST: &str = "192.0.2.2";
const SECOND: &str = "192.0.2.3";

fn upstreams() -> [Upstream; 3] {
    [STOCK, FIRST, SECOND].map(Upstream::answering)
}

/// Runs `unloop override` with these words. No upstream is tried, as the addresses are made up.
#[track_caller]
fn edit(sandbox: &Sandbox, words: &str) -> CommandOutput {
    let no_check = words.starts_with("set").then_some("--no-check");
    run(sandbox.command(UNLOOP).arg("override").args(words.split(' ')).args(no_check))
}

fn nameserver(upstream: &Upstream) -> String {
    format!("nameserver {upstream}\n")
}

/// The names in a directory, sorted.
fn listing(dir: &std::path::Path) -> Vec<String> {
    let entries = std::fs::read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
