//! `file`: authoritative answers from zone files.

mod answer;
mod draft;
mod reader;
mod zone;

use std::path::Path;
use std::sync::Arc;

use ahash::AHashMap;

pub(super) use self::answer::answer;
pub(super) use self::reader::read_zone;
use self::zone::Match;
pub(super) use self::zone::Zone;
use super::Setup;
use super::common::{Files, Followed, Need, Refresh, intended_failure};
use crate::chain::{Failure, Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;
use crate::dns::wire::{ErrorCode, Name, NameRef, Rcode};

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let (mut files, mut origins, mut options) = (Vec::new(), AHashMap::new(), Options::default());
    for directive in directives {
        let arguments = directive.arguments(1.., "FILE [ZONES...]")?;
        let (path, zones) = (setup.path(&arguments[0]), setup.zones_or_default(&arguments[1..])?);
        options.refresh = Refresh::default();
        for option in directive.split_options(&[("reload_by_mtime", 0)]) {
            options.add(&option, &[], setup)?;
        }
        for (position, origin) in zones.iter().enumerate() {
            origins.insert(origin.clone(), (files.len(), position));
        }
        let read = move |path: &Path, files: &mut Files| {
            zones.iter().map(|origin| read_zone(origin, path, files)).collect()
        };
        files.push(Followed::start(read, Need::Required, path, options.refresh, directive, setup)?);
    }
    let is_last = setup.is_last("file");
    let zones = Arc::new(ZoneFiles { files, origins });
    let for_label = zones.clone();
    provide_wildcard(setup, move |name| for_label.zone_of(name)?);
    setup.add(File { zones, fallthrough: options.fallthrough, is_last });
    Ok(())
}

/// Provides the metadata label that names the wildcard which covers a query.
pub(super) fn provide_wildcard(
    setup: &Setup<'_>,
    zone_of: impl Fn(NameRef<'_>) -> Option<Arc<Zone>> + Send + Sync + 'static,
) {
    setup.settings.metadata.provide(move |label, _, request| {
        let query = Some(request.query).filter(|_| label == "zone/wildcard")?;
        let zone = zone_of(query.name())?;
        let Match::Wildcard(wildcard) = zone.find(query.name(), query.qtype) else { return None };
        Some(wildcard.to_string())
    });
}

/// The options that `file` and `auto` share.
#[derive(Default)]
pub(super) struct Options {
    pub refresh: Refresh,
    pub fallthrough: Zones,
}

impl Options {
    /// `others` are the directive's own options, for the error about an unknown one.
    pub fn add(
        &mut self,
        option: &Directive,
        others: &[&str],
        setup: &mut Setup<'_>,
    ) -> Result<(), Diagnostic> {
        match option.name.as_str() {
            "reload" => self.refresh = Refresh::of(setup.first_argument(option, "DURATION")?)?,
            "fallthrough" => self.fallthrough = setup.fallthrough(option)?,
            // Any change is loaded, whatever the serial, and aliases are always followed.
            "reload_by_mtime" | "upstream" => {}
            "transfer" => return Err(option.error("zone transfers are not supported")),
            _ => {
                let known = [others, &["reload", "reload_by_mtime", "fallthrough"]].concat();
                return Err(option.name.unknown("option", &known));
            }
        }
        Ok(())
    }
}

/// The step for a name that no zone file covers. As in CoreDNS, it is refused if nothing follows.
pub(super) fn not_covered(is_last: bool) -> Step {
    let why = ErrorCode::NOT_AUTHORITATIVE.saying("no zone file covers this name");
    if is_last { intended_failure(Rcode::REFUSED, why) } else { Step::Next }
}

struct ZoneFiles {
    files: Vec<Followed<Vec<Arc<Zone>>>>,
    /// A zone's index in `files`, and its index among that file's zones.
    origins: AHashMap<Name, (usize, usize)>,
}

impl ZoneFiles {
    /// `Some(None)` if the name's file has not been loaded.
    fn zone_of(&self, name: NameRef<'_>) -> Option<Option<Arc<Zone>>> {
        let &(file, position) = name.ancestors().find_map(|it| self.origins.get(it.wire()))?;
        Some(self.files[file].get().as_ref().map(|zones| zones[position].clone()))
    }
}

struct File {
    zones: Arc<ZoneFiles>,
    fallthrough: Zones,
    is_last: bool,
}

impl Plugin for File {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        match self.zones.zone_of(request.query.name()) {
            Some(Some(zone)) => answer(&zone, &self.fallthrough, request, reply),
            Some(None) => Step::Fail(Failure::not_ready("the zone file has not been loaded")),
            None => not_covered(self.is_last),
        }
    }
}
