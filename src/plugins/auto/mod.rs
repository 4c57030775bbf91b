//! `auto`: authoritative answers from whichever zone files a directory holds.

mod directory;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use self::directory::{Naming, ZonesByOrigin};
use super::common::{Files, Followed, Need};
use super::prometheus::FoundZones;
use super::{Setup, file};
use crate::chain::{Failure, Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let Some(last) = setup.last_use(directives) else { return Ok(()) };
    let zones = setup.zones_or_default(&last.args)?.into();
    let (mut options, mut path, mut naming) = (file::Options::default(), None, Naming::default());
    for option in directives.iter().flat_map(|directive| &directive.options) {
        match (option.name.as_str(), option.args.as_slice()) {
            ("directory", [directory]) => path = Some(setup.path(directory)),
            ("directory", [directory, pattern, template]) => {
                (path, naming) = (Some(setup.path(directory)), Naming::parse(pattern, template)?);
            }
            ("directory", _) => return Err(option.usage("DIRECTORY [REGEXP ORIGIN_TEMPLATE]")),
            _ => options.add(option, &["directory"], setup)?,
        }
    }
    let labels = FoundZones::of_block(setup);
    let latest = setup.reload_state("auto", |_| Mutex::new(ZonesByOrigin::new()));
    let read = move |path: &Path, files: &mut Files| {
        let mut latest = latest.lock();
        *latest = directory::read(path, &naming, &latest, files)?;
        labels.replace(latest.keys().cloned());
        Ok(latest.clone())
    };
    let found = match path {
        Some(path) => {
            let found = Followed::start(read, Need::Required, path, options.refresh, last, setup);
            let found = Arc::new(found?);
            let for_label = found.clone();
            file::provide_wildcard(setup, move |name| {
                let (latest, mut origins) = (for_label.get(), name.ancestors());
                origins.find_map(|origin| latest.as_ref()?.get(origin.wire()))?.clone()
            });
            Some(found)
        }
        None => {
            setup.warn(last.error("`auto` has no zones").help("add `directory DIRECTORY`"));
            None
        }
    };
    let is_last = setup.is_last("auto");
    setup.add(Auto { zones, found, fallthrough: options.fallthrough, is_last });
    Ok(())
}

struct Auto {
    /// The names that it may answer for.
    zones: Zones,
    /// `None` without a `directory`.
    found: Option<Arc<Followed<ZonesByOrigin>>>,
    fallthrough: Zones,
    is_last: bool,
}

impl Plugin for Auto {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let name = request.query.name();
        if !self.zones.covers(name) {
            return Step::Next;
        }
        let Some(found) = self.found.as_deref().map(Followed::get) else {
            return file::not_covered(self.is_last);
        };
        let Some(found) = found.as_ref() else {
            return Step::Fail(Failure::not_ready("the directory of zones has not been read"));
        };
        match name.ancestors().find_map(|origin| found.get(origin.wire())) {
            Some(None) => Step::Fail(Failure::not_ready("the zone file has not been loaded")),
            Some(Some(zone)) => file::answer(zone, &self.fallthrough, request, reply),
            None => file::not_covered(self.is_last),
        }
    }
}
