//! `log`: a line for each query.

mod format;

use format::{Format, LogLine};

use super::Setup;
use super::common::zones_or;
use crate::chain::{Outcome, Plugin, Request};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Message, Name, RecordType, ReplyKind, Section, header};
use crate::support::log::info;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LogClass {
    Success,
    Denial,
    Error,
}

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
        let class =
            reply.map_or(LogClass::Error, |reply| LogClass::of(&reply, request.query.qtype));
        if rule.classes.contains(&class) {
            info!("{}", LogLine { format: &rule.format, request, reply });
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
        let format = Format::parse(format.map_or("{common}", |format| format.as_str()));
        Ok(Self { zones, format, classes })
    }
}

impl LogClass {
    fn of(reply: &Message<'_>, asked: RecordType) -> Self {
        let has_answers = header::count(reply.bytes(), Section::Answer) > 0;
        match reply.kind(asked) {
            ReplyKind::Answer | ReplyKind::Incomplete | ReplyKind::Referral => Self::Success,
            ReplyKind::NoData if has_answers => Self::Success,
            ReplyKind::NoData | ReplyKind::NoDomain => Self::Denial,
            ReplyKind::OtherNoDomain | ReplyKind::Error => Self::Error,
        }
    }
}
