//! Running a traced query through a block, and recording what each plugin does with it.

use std::ops::Range;
use std::time::Instant;

use super::{Block, Outcome, Request, Resume, Step};
use crate::dns::record_text::RecordText;
use crate::dns::wire::{Message, Query};
use crate::trace::{Event, Trace};
use crate::upstream::Answer;

#[derive(Clone, Copy)]
pub struct Tracer<'a> {
    pub trace: &'a Trace,
    pub block: &'a Block,
}

impl Tracer<'_> {
    #[cold]
    pub fn descend(
        self,
        first: usize,
        request: &Request<'_>,
        reply: &mut Vec<u8>,
    ) -> (usize, Step) {
        if first == 0 {
            let (zone, source) = (request.server_zone.zone.to_string(), self.block.source.clone());
            let view = self.block.view.is_some().then(|| request.server_zone.view.to_string());
            self.trace.add(Instant::now(), Event::Block { zone, source, view });
        }
        let (position, step) = self.block.descend(first, request, reply);
        self.note_step(position, request, &step);
        (position, step)
    }

    #[cold]
    pub fn received(self, position: usize, request: &Request<'_>, answer: &Answer) {
        let upstream = answer.as_ref().ok().and_then(|reply| reply.provenance.upstream);
        let address = upstream.map(|id| id.address().to_string());
        self.trace.forwarding_ended(request.client.now(), address);
        if let Err(error) = answer {
            self.note(position, format!("failed: {error}"));
        }
    }

    #[cold]
    pub fn resume(
        self,
        position: usize,
        then: Resume,
        request: &Request<'_>,
        outcome: Outcome,
        reply: &mut Vec<u8>,
    ) -> Step {
        let (before, was_answered) = (reply.clone(), matches!(outcome, Outcome::Answered));
        let step = then(request, outcome, reply);
        match step {
            Step::Reply => self.note_change(position, &before, reply),
            // It only passes on what has been recorded already.
            Step::Fail(_) | Step::Drop if !was_answered => {}
            _ => self.note_step(position, request, &step),
        }
        step
    }

    #[cold]
    pub fn ascend(
        self,
        passed: Range<usize>,
        request: &Request<'_>,
        outcome: &mut Outcome,
        reply: &mut Vec<u8>,
    ) {
        for position in passed.rev() {
            let before = reply.clone();
            self.block.ascend(position..position + 1, request, outcome, reply);
            self.note_change(position, &before, reply);
        }
    }

    fn note_step(self, position: usize, request: &Request<'_>, step: &Step) {
        let question = |bytes| Query::parse(bytes).map(|it| format!("{} {}", it.name(), it.qtype));
        let action = match step {
            // A plugin that relays a reply says itself where that is from.
            Step::Next | Step::Relay(_) => return,
            Step::Forward { route, .. } => {
                return self.trace.add(Instant::now(), route.describe(request.query));
            }
            Step::Fork(step) => {
                self.note(position, "started a refresh in the background".to_owned());
                return self.note_step(position, request, step);
            }
            Step::Reply => "answered".to_owned(),
            Step::NextWithin(limit) => format!("gave upstreams {limit:?}"),
            Step::Drop => "dropped the query".to_owned(),
            Step::Fail(failure) if failure.text.is_empty() => format!("gave {}", failure.rcode),
            Step::Fail(failure) => format!("failed: {}", failure.text),
            Step::Descend { query, .. } if question(query) != question(request.query.bytes()) => {
                format!("changed the question to {}", question(query).unwrap_or_default())
            }
            Step::Descend { query, .. } if query == request.query.bytes() => {
                "passed the query on as it is".to_owned()
            }
            Step::Descend { .. } => "changed the query's flags or options".to_owned(),
            Step::Lookup { query, .. } => {
                format!("looked up {}", question(query).unwrap_or_default())
            }
        };
        self.note(position, action);
    }

    fn note_change(self, position: usize, before: &[u8], after: &[u8]) {
        if let Some(change) = describe_change(before, after) {
            self.note(position, change);
        }
    }

    fn note(self, position: usize, action: String) {
        let label = self.block.labels.get(position);
        let directive = label.map_or("block", |label| label.directive).to_owned();
        let source = label.and_then(|label| label.source.clone());
        self.trace.add(Instant::now(), Event::Directive { directive, source, action });
    }
}

/// The change that matters most. The OPT is left out, since it is made anew for each client.
fn describe_change(before: &[u8], after: &[u8]) -> Option<String> {
    let (old, new) = (Message::parse(before).ok()?, Message::parse(after).ok()?);
    if old.rcode() != new.rcode() {
        return Some(format!("replaced {} with {}", old.rcode(), new.rcode()));
    }
    let [(mut old_records, old_ttls), (mut new_records, new_ttls)] = [old, new].map(|message| {
        let records = RecordText::all_in(&message).map(|(_, record)| record);
        records.map(|it| ((it.name, it.rtype, it.data), it.ttl)).unzip::<_, _, Vec<_>, Vec<_>>()
    });
    if old_records != new_records {
        old_records.sort();
        new_records.sort();
        let verb = if old_records == new_records { "reordered" } else { "changed" };
        return Some(format!("{verb} the reply's records"));
    }
    match old_ttls.iter().zip(&new_ttls).find(|(old, new)| old != new) {
        Some((old, new)) => Some(format!("changed the TTL from {old} to {new}")),
        None => (before[2..4] != after[2..4]).then(|| "changed the reply's flags".to_owned()),
    }
}
