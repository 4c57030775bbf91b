//! `hosts`: answers from a hosts file, and from entries in the Corefile.

mod table;

use std::net::IpAddr;
use std::path::Path;
use std::time::UNIX_EPOCH;

use self::table::{Scope, Table, parse_address, parse_name};
use super::Setup;
use super::common::{Files, Followed, LoadError, Need, Refresh, intended_failure};
use crate::chain::{Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;
use crate::dns::lookup::{HOSTS_FILE, MAX_HOSTS_MEBIBYTES};
use crate::dns::wire::{ErrorCode, Owner, Query, Rcode, RecordType, Reply, Section};
use crate::support::metrics::{Family, Gauge};
use crate::support::text::LineWarnings;

const OPTIONS: [&str; 5] =
    ["ttl", "reload", "no_reverse", "fallthrough", "fallthrough_unsupported"];

static ENTRIES: Family<Gauge> = Family::gauge(
    "coredns_hosts_entries",
    "Forward and reverse entries in the hosts file and the Corefile.",
    &["hostsfile"],
);
static MODIFIED: Family<Gauge> = Family::gauge(
    "coredns_hosts_reload_timestamp_seconds",
    "When the hosts file that was loaded last had been modified.",
    &[],
);

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let (path, zones) = match directive.args.split_first() {
        Some((file, zones)) => (setup.path(file), zones),
        None => (HOSTS_FILE.into(), &[][..]),
    };
    let zones = Zones::from(setup.zones_or_default(zones)?);
    let mut scope = Scope { zones: zones.clone(), reverse: true };
    let (mut ttl, mut refresh, mut fallthrough) = (3600, Refresh::default(), None);
    let (mut pass_unsupported, mut entries) = (None, Vec::new());
    let options = directive.split_options(&[("no_reverse", 0)]);
    for option in &options {
        match option.name.as_str() {
            "ttl" => ttl = setup.first_argument(option, "SECONDS")?.integer(1..=65_535)?,
            "reload" => refresh = Refresh::parse(option)?,
            "no_reverse" => scope.reverse = false,
            "fallthrough" => fallthrough = Some(setup.fallthrough(option)?),
            "fallthrough_unsupported" => {
                option.exactly::<0>("")?;
                pass_unsupported = Some(option);
            }
            _ if fallthrough.is_some() => {
                check_entry(option)?;
                return Err(option.error("entries must precede `fallthrough`"));
            }
            _ => {
                setup.warnings.extend(check_entry(option).err());
                entries.push(option);
            }
        }
    }
    if let (Some(option), None) = (pass_unsupported, &fallthrough) {
        return Err(option.error("`fallthrough_unsupported` needs `fallthrough`"));
    }

    let lines = entries.iter().map(|entry| {
        let words = std::iter::once(&entry.name).chain(&entry.args);
        (words.map(|word| word.as_str()), entry.name.at.line)
    });
    // `check_entry` has given warnings that point at the word.
    let inline = Table::from_lines(lines, &scope, &mut LineWarnings::default())
        .map_err(|error| directive.error(error.to_string()))?;
    let (registry, inline_mappings) = (setup.metrics.clone(), inline.mappings());
    let read = move |path: &Path, files: &mut Files| {
        let invalid =
            |error| LoadError::Invalid(format!("cannot load {}: {error}", path.display()));
        let (bytes, mut warnings) = (files.read(path, MAX_HOSTS_MEBIBYTES)?, Default::default());
        let table = Table::parse(&bytes, &scope, &mut warnings).map_err(invalid)?;
        files.warnings.extend(warnings.messages(path));
        let mappings = table.mappings() + inline_mappings;
        ENTRIES.with(&registry, &[&path.to_string_lossy()]).set(mappings as f64);
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        if let Some(age) = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
            MODIFIED.with(&registry, &[]).set(age.as_secs_f64());
        }
        Ok(table)
    };
    let file = Followed::start(read, Need::Optional, path, refresh, directive, setup)?;
    setup.add(Hosts {
        zones,
        file,
        inline,
        ttl,
        fallthrough: fallthrough.unwrap_or_default(),
        pass_unsupported: pass_unsupported.is_some(),
    });
    Ok(())
}

/// Returns an error for the part of an inline entry that the hosts parser would skip.
fn check_entry(entry: &Directive) -> Result<(), Diagnostic> {
    if parse_address(entry.name.as_str()).is_none() {
        return Err(entry.name.unknown("option or address", &OPTIONS));
    }
    let names = entry.arguments(1.., "NAME...")?;
    match names.iter().find(|name| parse_name(name.as_str()).is_err()) {
        Some(name) => Err(name.error(format!("`{}` is not a host name", name.text))),
        None => Ok(()),
    }
}

struct Hosts {
    zones: Zones,
    file: Followed<Table>,
    inline: Table,
    ttl: u32,
    fallthrough: Zones,
    pass_unsupported: bool,
}

impl Plugin for Hosts {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let (query, name) = (request.query, request.query.name());
        if query.qtype == RecordType::PTR {
            return self.reverse(query, reply);
        }
        let in_family: fn(&IpAddr) -> bool = match query.qtype {
            _ if !self.zones.covers(name) => return Step::Next,
            RecordType::A => IpAddr::is_ipv4,
            RecordType::AAAA => IpAddr::is_ipv6,
            _ if self.pass_unsupported && self.fallthrough.covers(name) => return Step::Next,
            _ => |_| false,
        };
        let file = self.file.get();
        let found = [file.as_deref(), Some(&self.inline)].map(|table| table?.find(name, in_family));
        if found.iter().all(Option::is_none) {
            return if self.fallthrough.covers(name) {
                Step::Next
            } else {
                let why =
                    ErrorCode::OTHER.saying("`hosts` lacks this name, and has no `fallthrough`");
                intended_failure(Rcode::SERVFAIL, why)
            };
        }
        let mut reply = Reply::new(reply, query, Rcode::NOERROR);
        reply.authoritative();
        for address in found.into_iter().flatten().flatten() {
            reply.address(Section::Answer, lower_case_owner(query), self.ttl, address);
        }
        Step::Reply
    }
}

impl Hosts {
    fn reverse(&self, query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
        let Some(address) = query.name().reverse_address() else { return Step::Next };
        let file = self.file.get();
        let tables = file.as_deref().into_iter().chain([&self.inline]);
        let mut hosts = tables.flat_map(|table| table.names(address)).peekable();
        if hosts.peek().is_none() {
            return Step::Next;
        }
        let mut reply = Reply::new(reply, query, Rcode::NOERROR);
        reply.authoritative();
        let owner = lower_case_owner(query);
        for host in hosts {
            reply.record(Section::Answer, owner, RecordType::PTR, self.ttl, &[host]);
        }
        Step::Reply
    }
}

fn lower_case_owner<'a>(query: &'a Query<'_>) -> Owner<'a> {
    let name = query.name();
    if query.question().starts_with(name.wire()) { Owner::Question } else { Owner::Name(name) }
}

/// Parses any bytes as a hosts file, and checks that reverse entries lead to known names.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &[u8]) {
    let scope = Scope { zones: vec![crate::dns::wire::Name::root()].into(), reverse: true };
    let Ok(table) = Table::parse(text, &scope, &mut LineWarnings::default()) else { return };
    let text = crate::support::text::decode(text);
    let words = || text.split_whitespace();
    for name in words().flat_map(parse_name).take(64) {
        let wire = name.as_ref().wire();
        let points_here = |address| table.names(address).any(|host| host == wire);
        if words().filter_map(parse_address).take(8).any(points_here) {
            assert!(
                table.find(name.as_ref(), |_| true).is_some(),
                "{name} has only a reverse entry"
            );
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn any_text_gives_a_consistent_table(text in r"((1\.2\.3\.[0-2]|::1|%|\*|\.|[a-cA]|#|é)| |\n){0,60}") {
        fuzz(text.as_bytes());
    }
}
