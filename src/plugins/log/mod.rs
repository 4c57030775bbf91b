//! `log`: a line for each query.

pub mod format;
mod outcome;

use format::{Format, LogLine};
use outcome::{LogClass, ReplyType};

use super::common::zones_or;
use super::{Setup, metadata};
use crate::chain::{Outcome, Plugin, Request};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Message, Name};

const ALL: &[LogClass] = &[LogClass::Success, LogClass::Denial, LogClass::Error];
const CLASSES: [(&str, &[LogClass]); 4] = [
    ("success", &[LogClass::Success]),
    ("denial", &[LogClass::Denial]),
    ("error", &[LogClass::Error]),
    ("all", ALL),
];

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let rules = directives.iter().map(|directive| LogRule::parse(directive, setup));
    let rules = rules.collect::<Result<_, _>>()?;
    setup.add(QueryLog { rules });
    Ok(())
}

struct QueryLog {
    rules: Vec<LogRule>,
}

impl Plugin for QueryLog {
    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        let name = request.query.name();
        let applies = |rule: &&LogRule| rule.zones.iter().any(|zone| name.is_within(zone.as_ref()));
        let Some(rule) = self.rules.iter().find(applies) else { return };
        let reply = Message::parse(reply).ok().filter(|_| !matches!(outcome, Outcome::Dropped));
        if rule.classes.contains(&ReplyType::of(reply.as_ref(), request.query).class()) {
            LogLine { format: &rule.format, request, reply }.write();
        }
    }
}

struct LogRule {
    zones: Vec<Name>,
    format: Format,
    classes: Vec<LogClass>,
}

impl LogRule {
    fn parse(directive: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        let (names, format) = match directive.args.split_last() {
            Some((last, names)) if last.text.contains('{') => (names, Some(last)),
            _ => (directive.args.as_slice(), None),
        };
        let mut zones = zones_or(names, &[Name::root()])?;
        if let ([], Some(format)) = (names, format) {
            zones.clear();
            let text = "a format with no name before it is taken for a name, and logs nothing";
            setup.warn(format.error(text).help("write `log . FORMAT`"));
        }

        let mut classes = Vec::new();
        for option in &directive.options {
            option.name.choice("option", &[("class", ())])?;
            for class in option.arguments(1.., "success|denial|error|all...")? {
                classes.extend(class.choice("class", &CLASSES)?);
            }
        }
        if classes.is_empty() {
            classes.extend(ALL);
        }
        let text = format.map_or("{common}", |format| format.as_str());
        let format = Format::parse(text, &setup.settings.metadata);
        metadata::check_labels(format.labels(), &directive.name, setup);
        Ok(Self { zones, format, classes })
    }
}
