//! From the lines of an override file to what they mean together.

use std::path::Path;

use super::Override;
use super::line::{self, Line, Statement};
use crate::corefile::Diagnostic;
use crate::support::text::{self, LineWarnings};
use crate::upstream::sources::address::{MAX_UPSTREAMS, Target};

/// Pairs of a zone and an upstream, or of a name and an address, once CIDRs are expanded.
const MAX_ENTRIES: usize = 100_000;
const MAX_HOST_ADDRESSES: usize = 64;

impl Override {
    /// Parses `bytes` as if they had been read from `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Diagnostic> {
        Self::parse_with_warnings(path, bytes).map(|(parsed, _)| parsed)
    }

    /// Also describes the lines that have no effect.
    pub fn parse_with_warnings(
        path: &Path,
        bytes: &[u8],
    ) -> Result<(Self, Vec<String>), Diagnostic> {
        let mut builder = Builder::default();
        line::lines(path, text::decode(bytes).as_bytes())
            .try_for_each(|line| builder.add(&line))?;
        Ok((builder.parsed, builder.warnings.messages(path)))
    }
}

#[derive(Default)]
struct Builder {
    parsed: Override,
    entries: usize,
    warnings: LineWarnings,
}

impl Builder {
    fn add(&mut self, line: &Line<'_>) -> Result<(), Diagnostic> {
        match line.statement()? {
            Statement::Nothing => Ok(()),
            Statement::Ignored(keyword) => {
                self.warnings.add(line.number, keyword, "has no effect in the override");
                Ok(())
            }
            Statement::Forward { zones, upstreams } => zones.into_iter().try_for_each(|zone| {
                self.count(line, &upstreams)?;
                add_upstreams(self.parsed.zones.entry(zone).or_default(), line, &upstreams)
            }),
            Statement::Fallback { upstreams } => {
                self.count(line, &upstreams)?;
                add_upstreams(&mut self.parsed.fallback, line, &upstreams)
            }
            Statement::Host { address, names } => {
                self.count(line, &names)?;
                self.add_host(line, address, &names)
            }
        }
    }

    /// Counts a line's values, of which there must be at least one.
    fn count(&mut self, line: &Line<'_>, values: &[&str]) -> Result<(), Diagnostic> {
        let last = values.last().ok_or_else(|| line.incomplete())?;
        self.entries += values.len();
        within(self.entries, MAX_ENTRIES, "entries in the file")
            .map_err(|over| line.place(last, over))
    }

    fn add_host(
        &mut self,
        line: &Line<'_>,
        address: &str,
        names: &[&str],
    ) -> Result<(), Diagnostic> {
        let ip = line::parse_address(address)
            .map_err(|error| line.place(address, error.help("write `host IP NAME...`")))?;
        for word in names {
            let place = |error| line.place(word, error);
            let name = line::parse_host_name(word).map_err(place)?;
            let addresses = self.parsed.hosts.entry(name).or_default();
            if !addresses.contains(&ip) {
                addresses.push(ip);
            }
            within(addresses.len(), MAX_HOST_ADDRESSES, "addresses for one name").map_err(place)?;
        }
        Ok(())
    }
}

fn add_upstreams(
    list: &mut Vec<(Target, u32)>,
    line: &Line<'_>,
    words: &[&str],
) -> Result<(), Diagnostic> {
    for word in words {
        let place = |error| line.place(word, error);
        let target = line::parse_upstream(word).map_err(place)?;
        if list.iter().all(|(known, _)| *known != target) {
            list.push((target, line.number));
        }
        within(list.len(), MAX_UPSTREAMS, "upstreams for one zone").map_err(place)?;
    }
    Ok(())
}

fn within(count: usize, limit: usize, what: &str) -> Result<(), Diagnostic> {
    if count <= limit {
        return Ok(());
    }
    Err(Diagnostic::unplaced(format!("this is over the limit of {limit} {what}")))
}
