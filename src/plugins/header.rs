//! `header`: sets and clears flags in queries and replies.

use smallvec::SmallVec;

use super::Setup;
use super::common::lowered;
use crate::chain::{Outcome, Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Flag, header};

const FLAGS: [(&str, Flag); 3] =
    [("aa", Flag::Authoritative), ("ra", Flag::RecursionAvailable), ("rd", Flag::RecursionDesired)];

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let Some(directive) = directives.iter().find(|directive| !directive.options.is_empty()) else {
        let error = directives[0].error("`header` changes nothing");
        return Err(error.help("give it a block with a line such as `response set ra`"));
    };
    directive.exactly::<0>("{ query|response set|clear FLAG... }")?;
    let (mut query, mut response) = (FlagChanges::default(), FlagChanges::default());
    for option in &directive.options {
        let changes = match lowered(&option.name).as_str() {
            "query" => &mut query,
            "response" => &mut response,
            _ => return Err(option.name.unknown("selector", &["query", "response"])),
        };
        let arguments = option.arguments(2.., "set|clear aa|ra|rd...")?;
        let on = lowered(&arguments[0]).choice("action", &[("set", true), ("clear", false)])?;
        for flag in &arguments[1..] {
            changes.push((lowered(flag).choice("flag", &FLAGS)?, on));
        }
    }
    setup.add(Header { query, response });
    Ok(())
}

/// Flags and their new values, applied in order so that the last line for a flag wins.
type FlagChanges = SmallVec<[(Flag, bool); FLAGS.len()]>;

fn apply(changes: &FlagChanges, message: &mut [u8]) {
    for &(flag, on) in changes {
        header::set_flag(message, flag, on);
    }
}

struct Header {
    query: FlagChanges,
    response: FlagChanges,
}

impl Plugin for Header {
    fn step(&self, request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        if self.query.is_empty() {
            return Step::Next;
        }
        let mut query = request.query.bytes().to_vec();
        apply(&self.query, &mut query);
        let response = self.response.clone();
        let then = Box::new(move |_: &Request<'_>, outcome: Outcome, reply: &mut Vec<u8>| {
            apply(&response, reply);
            outcome.into()
        });
        Step::Descend { query, then }
    }

    fn on_reply(&self, _request: &Request<'_>, _outcome: &mut Outcome, reply: &mut Vec<u8>) {
        apply(&self.response, reply);
    }
}
