//! `rewrite`: changes queries before later plugins see them, and changes their replies to match.

mod edns;
mod pattern;
mod reply;
mod rule;

use std::sync::Arc;

use self::edns::{Options, QueryValues};
use self::pattern::{NameText, Pattern, Substitution};
use self::reply::{NameField, Rename, ReplyEdits};
use self::rule::{Action, NameRule, RewriteRule};
use super::Setup;
use crate::chain::{Plugin, Request, Skipping, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{Class, Name, RecordType};

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let rules = directives.iter().map(|directive| RewriteRule::parse(directive));
    setup.add(Rewrite(rules.collect::<Result<_, _>>()?));
    Ok(())
}

struct Rewrite(Vec<RewriteRule>);

impl Plugin for Rewrite {
    fn step(&self, request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        let mut rewritten = RewrittenQuery::new(request);
        let mut matched = false;
        for rule in &self.0 {
            match rewritten.apply(&rule.action) {
                Ok(false) => continue,
                Ok(true) => matched = true,
                Err(name) => {
                    return Step::servfail(format!("invalid name after rewrite: {name}"));
                }
            }
            if !rule.continues {
                break;
            }
        }
        if matched { rewritten.descend() } else { Step::Next }
    }

    fn skipping(&self) -> Skipping<'_> {
        // Whether such a rule matches can depend on more than the question.
        let edits_options = self.0.iter().any(|rule| matches!(rule.action, Action::Option(_)));
        if edits_options { Skipping::None } else { Skipping::PassedOn }
    }
}

/// A query as rewritten by the rules so far. Nothing is allocated until a rule matches.
struct RewrittenQuery<'a> {
    request: &'a Request<'a>,
    text: NameText,
    new_name: Option<Name>,
    qtype: RecordType,
    qclass: Class,
    new_options: Option<Options>,
    edits: ReplyEdits,
}

impl<'a> RewrittenQuery<'a> {
    fn new(request: &'a Request<'a>) -> Self {
        Self {
            request,
            text: NameText::new(request.query.name()),
            new_name: None,
            qtype: request.query.qtype,
            qclass: request.query.qclass,
            new_options: None,
            edits: ReplyEdits::default(),
        }
    }

    /// Returns whether the rule matched. The error is a new name that is not valid.
    fn apply(&mut self, action: &Action) -> Result<bool, String> {
        let name = self.text.as_str();
        match *action {
            Action::Name(ref rule) => return self.rename(rule),
            Action::Type { from, to } if self.qtype == from => self.qtype = to,
            Action::Class { from, to } if self.qclass == from => self.qclass = to,
            Action::Ttl { ref names, ref bounds } if names.matches(name) => {
                self.edits.ttls.push(bounds.clone());
            }
            Action::Rcode { ref names, from, to } if names.matches(name) => {
                self.edits.rcodes.push((from, to));
            }
            Action::Cname(ref targets) => self.edits.aliases.push(targets.clone()),
            Action::Option(ref rule) => {
                let Request { query, client, .. } = *self.request;
                let options =
                    self.new_options.get_or_insert_with(|| edns::read_options(query.bytes()));
                let query = QueryValues { name, qtype: self.qtype, client };
                return Ok(rule.apply(&query, options, &mut self.edits.reverts));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn rename(&mut self, rule: &NameRule) -> Result<bool, String> {
        let Some(text) = rule.question.apply(self.text.as_str()) else { return Ok(false) };
        let name: Name = text.parse().map_err(|_| text)?;
        let old_text = std::mem::replace(&mut self.text, NameText::new(name.as_ref()));
        if rule.maps_back {
            let from = Pattern::Subtree(self.text.as_str().to_owned());
            let names = Arc::new(Substitution { from, to: old_text.as_str().to_owned() });
            self.edits.renames.push(Rename { target: NameField::Both, names });
        }
        self.edits.renames.extend_from_slice(&rule.renames);
        self.edits.renamed_question = true;
        self.new_name = Some(name);
        Ok(true)
    }

    fn descend(self) -> Step {
        let asked = self.request.query;
        let mut query = match &self.new_name {
            None if (self.qtype, self.qclass) == (asked.qtype, asked.qclass) => {
                asked.bytes().to_vec()
            }
            name => {
                let name = name.as_ref().map_or(asked.name(), Name::as_ref);
                asked.with_question(name, self.qtype, self.qclass)
            }
        };
        if let Some(options) = &self.new_options {
            edns::write_options(&mut query, options);
        }
        let edits = self.edits;
        Step::Descend {
            query,
            then: Box::new(|request, outcome, reply| edits.apply(request, outcome, reply)),
        }
    }
}
