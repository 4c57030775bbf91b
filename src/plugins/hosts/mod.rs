//! `hosts`: answers from a hosts file, and from entries in the Corefile.

mod table;

use std::net::IpAddr;
use std::path::Path;
use std::time::UNIX_EPOCH;

use self::table::{Scope, Table, parse_address, parse_name};
use super::common::{
    Fallthrough, FileFormat, Files, Followed, LoadError, Refresh, Zones, intended_failure,
};
use super::{Plugin, Request, Setup, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::metrics::{Family, Gauge};
use crate::wire::{Name, Owner, Query, Rcode, RecordType, Reply, Section};

const DEFAULT_FILE: &str = "/etc/hosts";
/// Some four million lines.
const MAX_MEBIBYTES: u64 = 128;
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

pub(super) fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let (path, zones) = match directive.args.split_first() {
        Some((file, zones)) => (setup.path(file), zones),
        None => (DEFAULT_FILE.into(), &[][..]),
    };
    let zones = Zones::from(setup.zones_or_default(zones)?);
    let mut scope = Scope { zones: zones.clone(), reverse: true };
    let (mut ttl, mut refresh, mut fallthrough) = (3600, Refresh::default(), None);
    let (mut pass_unsupported, mut entries) = (None, Vec::new());
    for option in &directive.options {
        match option.name.as_str() {
            "ttl" => ttl = option.exactly::<1>("SECONDS")?[0].integer(1..=65_535)?,
            "reload" => refresh = Refresh::parse(option)?,
            "no_reverse" => scope.reverse = option.exactly::<0>("").map(|_| false)?,
            "fallthrough" => fallthrough = Some(Fallthrough::parse(option)?),
            "fallthrough_unsupported" => {
                option.exactly::<0>("")?;
                pass_unsupported = Some(option);
            }
            _ => match (check_entry(option), &fallthrough) {
                (Ok(()), None) => entries.push(option),
                (Ok(()), Some(_)) => return Err(option.error("entries must precede `fallthrough`")),
                (Err(fault), None) => {
                    setup.warn(fault);
                    entries.push(option);
                }
                (Err(fault), Some(_)) => return Err(fault),
            },
        }
    }
    if let (Some(option), None) = (pass_unsupported, &fallthrough) {
        return Err(option.error("`fallthrough_unsupported` needs `fallthrough`"));
    }

    let mut inline = Table::default();
    for entry in entries {
        let words = std::iter::once(&entry.name).chain(&entry.args);
        inline.add_line(words.map(|word| word.text.as_bytes()), &scope);
    }
    let format = HostsFile { scope, inline_entries: inline.entries() };
    let file = Followed::start(format, path, refresh, directive, setup)?;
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

/// Finds the part of an inline entry that would be skipped.
fn check_entry(entry: &Directive) -> Result<(), Diagnostic> {
    if parse_address(entry.name.text.as_bytes()).is_none() {
        return Err(entry.name.unknown("option or address", &OPTIONS));
    }
    let names = entry.arguments(1.., "NAME...")?;
    match names.iter().find(|name| parse_name(name.text.as_bytes()).is_none()) {
        Some(name) => Err(name.error(format!("`{}` is not a host name", name.text))),
        None => Ok(()),
    }
}

struct HostsFile {
    scope: Scope,
    inline_entries: usize,
}

impl FileFormat for HostsFile {
    type Contents = Table;

    const DIRECTIVE: &'static str = "hosts";
    const OPTIONAL: bool = true;

    fn load(&self, path: &Path, files: &mut Files) -> Result<Table, LoadError> {
        let table = Table::parse(&files.read(path, MAX_MEBIBYTES)?, &self.scope);
        let entries = table.entries() + self.inline_entries;
        ENTRIES.with(&[&path.to_string_lossy()]).set(entries as f64);
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        if let Some(age) = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
            MODIFIED.with(&[]).set(age.as_secs_f64());
        }
        Ok(table)
    }
}

struct Hosts {
    zones: Zones,
    file: Followed<Table>,
    inline: Table,
    ttl: u32,
    fallthrough: Fallthrough,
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
        let in_file = file.as_ref().map(|table| table.find(name)).unwrap_or_default();
        let inline = self.inline.find(name);
        if in_file.is_empty() && inline.is_empty() {
            return if self.fallthrough.covers(name) {
                Step::Next
            } else {
                intended_failure(Rcode::SERVFAIL)
            };
        }
        let mut reply = Reply::new(reply, query, Rcode::NOERROR);
        reply.authoritative();
        for address in in_file.of_family(in_family).chain(inline.of_family(in_family)) {
            reply.address(Section::Answer, lower_case_owner(query), self.ttl, address);
        }
        Step::Reply
    }
}

impl Hosts {
    fn reverse(&self, query: &Query<'_>, reply: &mut Vec<u8>) -> Step {
        let Some(address) = query.name().reverse_address() else { return Step::Next };
        let file = self.file.get();
        let in_file = file.as_ref().map(|table| table.names(address)).unwrap_or_default();
        let inline = self.inline.names(address);
        if in_file.is_empty() && inline.is_empty() {
            return Step::Next;
        }
        let mut reply = Reply::new(reply, query, Rcode::NOERROR);
        reply.authoritative();
        let owner = lower_case_owner(query);
        for host in in_file.iter().chain(inline).map(Name::as_ref) {
            reply.record(Section::Answer, owner, RecordType::PTR, self.ttl, &[host.wire()]);
        }
        Step::Reply
    }
}

fn lower_case_owner<'a>(query: &'a Query<'_>) -> Owner<'a> {
    let name = query.name();
    if query.question().starts_with(name.wire()) { Owner::Question } else { Owner::Name(name) }
}

/// Parses any bytes as a hosts file, and looks up each of their words in it.
#[cfg(any(test, fuzzing))]
pub fn fuzz(text: &[u8]) {
    let table = Table::parse(text, &Scope { zones: vec![Name::root()].into(), reverse: true });
    for address in text.split(u8::is_ascii_whitespace).filter_map(parse_address) {
        for name in table.names(address).iter().take(4) {
            assert!(!table.find(name.as_ref()).is_empty(), "{address} points at {name} alone");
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
