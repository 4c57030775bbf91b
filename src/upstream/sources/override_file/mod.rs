//! The override file: its meaning, its last good copy, and edits to it.

mod cluster;
mod edit;
mod line;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use ring::digest::{Context, SHA256};

use super::address::Target;
use crate::corefile::Diagnostic;
use crate::dns::wire::Name;
use crate::support::state_dir::StateDir;
use crate::support::watch::{self, Poller};

pub use cluster::{CLUSTER_SOURCE, ClusterOverride, FollowCluster};
pub use edit::{Change, Subject};

pub const MAX_SIZE: u64 = 8 << 20;
const MAX_LOGGED_STATEMENTS: usize = 20;

/// What an override file says. Each upstream comes with the number of its line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Override {
    pub zones: BTreeMap<Name, Vec<(Target, u32)>>,
    pub fallback: Vec<(Target, u32)>,
    pub hosts: BTreeMap<Name, Vec<IpAddr>>,
}

impl Override {
    /// Reads the override file, and changes nothing. A missing file is an empty override.
    pub fn read(state: &StateDir) -> Result<Self, Diagnostic> {
        load(state.override_file(), &Poller::default()).map(|(parsed, _)| parsed)
    }

    /// The copy that replaces a broken file, if there is one.
    pub fn last_good(state: &StateDir) -> Option<Self> {
        let path = state.last_good_override();
        Self::parse(&path, &watch::read(&path, MAX_SIZE).ok()?).ok()
    }

    /// What it says, as lines that do not depend on the file's layout, spelling or comments.
    pub fn statements(&self) -> impl Iterator<Item = String> {
        fn words(values: impl Iterator<Item = impl ToString>) -> String {
            values.map(|value| value.to_string()).collect::<Vec<_>>().join(" ")
        }
        let upstreams = |lines: &[(Target, u32)]| words(lines.iter().map(|(target, _)| target));
        let zones =
            self.zones.iter().map(move |(zone, to)| format!("forward {zone} {}", upstreams(to)));
        let fallback =
            (!self.fallback.is_empty()).then(|| format!("fallback {}", upstreams(&self.fallback)));
        let hosts = self.hosts.iter().flat_map(|(name, addresses)| {
            addresses.iter().map(move |address| format!("host {address} {name}"))
        });
        zones.chain(fallback).chain(hosts)
    }

    /// The end of a sentence for the log.
    pub fn describe(&self) -> String {
        let mut statements = self.statements();
        let mut shown: Vec<_> = statements.by_ref().take(MAX_LOGGED_STATEMENTS).collect();
        match statements.count() {
            0 if shown.is_empty() => return "and is empty".to_owned(),
            0 => {}
            rest => shown.push(format!("and {rest} more")),
        }
        format!("with digest {}: {}", self.digest(), shown.join("; "))
    }

    /// Twelve hexadecimal digits that are the same for the same statements, or `none`.
    pub fn digest(&self) -> String {
        if *self == Self::default() {
            return "none".to_owned();
        }
        let mut context = Context::new(&SHA256);
        self.statements().for_each(|line| context.update((line + "\n").as_bytes()));
        data_encoding::HEXLOWER.encode(&context.finish().as_ref()[..6])
    }
}

/// The override that the daemon is using.
#[derive(Default)]
pub struct ActiveOverride {
    pub current: Arc<Override>,
    /// Why the file was refused, in which case `current` is the last good one.
    pub error: Option<Diagnostic>,
    /// Whether the file has been broken since the start, and has no good copy.
    pub is_lost: bool,
    started: bool,
}

impl ActiveOverride {
    /// Reads the file again, and returns it if it is good. A broken one leaves the last good one in
    /// force: the one in memory or, on the first call, the copy in the state directory.
    pub fn refresh(&mut self, state: &StateDir, poller: &Poller) -> Option<Vec<u8>> {
        let is_first = !std::mem::replace(&mut self.started, true);
        match load(state.override_file(), poller) {
            Ok((parsed, bytes)) => {
                (self.current, self.error, self.is_lost) = (parsed.into(), None, false);
                Some(bytes)
            }
            Err(error) => {
                if is_first {
                    let copy = Override::last_good(state);
                    (self.is_lost, self.current) =
                        (copy.is_none(), copy.unwrap_or_default().into());
                }
                self.error = Some(error);
                None
            }
        }
    }
}

fn load(path: &Path, poller: &Poller) -> Result<(Override, Vec<u8>), Diagnostic> {
    let bytes = read_or_empty(path).map_err(|error| {
        poller.retry_later(path, &error);
        Diagnostic::unplaced(format!("cannot read {}: {error}", path.display()))
    })?;
    Ok((Override::parse(path, &bytes)?, bytes))
}

fn read_or_empty(path: &Path) -> io::Result<Vec<u8>> {
    watch::read(path, MAX_SIZE).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(Vec::new()),
        _ => Err(error),
    })
}
