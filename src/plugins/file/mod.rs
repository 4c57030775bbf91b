//! `file`: authoritative answers from zone files.

mod answer;
mod reader;
mod zone;

use std::path::Path;

use ahash::AHashMap;

use self::zone::{Match, Zone};
use super::Setup;
use super::common::{Files, Followed, Need, Refresh, intended_failure, parse_fallthrough};
use crate::chain::{Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;
use crate::dns::wire::{Name, Query, Rcode, header};

const OPTIONS: [&str; 3] = ["reload", "reload_by_mtime", "fallthrough"];

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let is_last = setup.directives.last() == Some(&"file");
    let mut plugin = File { is_last, ..File::default() };
    for directive in directives {
        let arguments = directive.arguments(1.., "FILE [ZONES...]")?;
        let (path, origins) = (setup.path(&arguments[0]), setup.zones_or_default(&arguments[1..])?);
        let mut refresh = Refresh::default();
        for option in &directive.options {
            match option.name.as_str() {
                "reload" => refresh = Refresh::parse(option)?,
                "fallthrough" => plugin.fallthrough = parse_fallthrough(option)?,
                // Any change is loaded, whatever the serial, and aliases are always followed.
                "reload_by_mtime" | "upstream" => {}
                "transfer" => return Err(option.error("zone transfers are not supported")),
                _ => return Err(option.name.unknown("option", &OPTIONS)),
            }
        }
        for (position, origin) in origins.iter().enumerate() {
            plugin.origins.insert(origin.clone(), (plugin.files.len(), position));
        }
        let read = move |path: &Path, files: &mut Files| {
            origins.iter().map(|origin| reader::read_zone(origin, path, files)).collect()
        };
        plugin.files.push(Followed::start(read, Need::Required, path, refresh, directive, setup)?);
    }
    setup.add(plugin);
    Ok(())
}

#[derive(Default)]
struct File {
    files: Vec<Followed<Vec<Zone>>>,
    /// A zone's index in `files`, and its index among that file's zones.
    origins: AHashMap<Name, (usize, usize)>,
    fallthrough: Zones,
    /// With no directive after it, names outside its zones get REFUSED, as in CoreDNS.
    is_last: bool,
}

impl Plugin for File {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let query = request.query;
        let found = query.name().ancestors().find_map(|origin| self.origins.get(origin.wire()));
        let Some(&(file, position)) = found else {
            return if self.is_last { intended_failure(Rcode::REFUSED) } else { Step::Next };
        };
        if query.qtype.is_transfer() {
            return intended_failure(Rcode::REFUSED);
        }
        // NOTIFY is for secondary servers, and unloop is never one.
        if header::opcode(query.bytes()) == header::OPCODE_NOTIFY {
            return Step::Drop;
        }
        match self.files[file].get().as_ref().map(|zones| &zones[position]) {
            None => Step::servfail("the zone file has not been loaded"),
            Some(zone) if self.falls_through(zone, query) => Step::Next,
            Some(zone) => answer::answer(zone, request, reply),
        }
    }
}

impl File {
    fn falls_through(&self, zone: &Zone, query: &Query<'_>) -> bool {
        let name = query.name();
        self.fallthrough.covers(name)
            && (zone.is_empty_node(name) || matches!(zone.find(name, query.qtype), Match::Nothing))
    }
}
