//! `forward`: picks the stanza and the route for a query. The forwarder does the rest.

mod aliases;
pub mod host_lines;
mod options;

use std::collections::HashMap;
use std::sync::Arc;

use super::common::stanza::{Stanza, loops_for};
use super::{Mode, Setup};
use crate::chain::{Failure, Outcome, Plugin, Request, Resume, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{Name, NameRef, Query, Rcode, RecordType, Reply};
use crate::upstream::sources::address::Target;
use crate::upstream::{self, ForwardError, OverriddenNames, StanzaSpec};

/// CoreDNS's limit.
const MAX_TARGETS: usize = 15;

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let mut stanzas = Vec::<Stanza>::new();
    // By FROM, the stanzas that never pass a query on to the next.
    let mut final_stanzas = HashMap::<Name, Vec<usize>>::new();
    for (number, directive) in directives.iter().enumerate() {
        let stanza = load_stanza(number, directive, setup)?;
        let from = stanza.from.as_ref();
        let above = from.ancestors().filter_map(|zone| final_stanzas.get(zone.wire())).flatten();
        let shadow = above.copied().find(|&i| shadows(&stanzas[i].from, &stanzas[i].except, from));
        if let Some(earlier) = shadow {
            let at = &directives[earlier].name.at;
            let warning = directive.error(format!("this `forward` is shadowed by the one at {at}"));
            setup.warn(warning.help("the first stanza that matches wins: move this one above it"));
        } else if stanza.next_on.is_never() {
            final_stanzas.entry(stanza.from.clone()).or_default().push(number);
        }
        stanzas.push(stanza);
    }
    let stanzas = setup.stanzas.get_or_init(|| stanzas.into()).clone();
    setup.settings.all_classes = true;
    setup.settings.options.offers_recursion = true;
    setup.add(Forward { stanzas, overridden: setup.overridden.clone() });
    Ok(())
}

/// Whether a `forward` with this FROM and `except`, and with no `next` or `next_on_nodata`, takes
/// every query that a later `forward` for `later` would match.
pub fn shadows(from: &Name, except: &Zones, later: NameRef<'_>) -> bool {
    later.is_within(from.as_ref()) && !except.covers(later) && !except.any_within(later)
}

fn load_stanza(
    number: usize,
    directive: &Directive,
    setup: &mut Setup<'_>,
) -> Result<Stanza, Diagnostic> {
    let arguments = directive.arguments(2.., "FROM TO...")?;
    let (from, to) = (&arguments[0], &arguments[1..]);
    if let Some(extra) = to.get(MAX_TARGETS) {
        return Err(extra.error(format!("`forward` takes at most {MAX_TARGETS} upstreams")));
    }
    let from_zones = from.zones()?;
    if from_zones.len() > 1 {
        let message = format!("only {} is forwarded, of the zones that this covers", from_zones[0]);
        setup
            .warn(from.error(message).help("end the prefix on a whole octet, or add more stanzas"));
    }
    let from = from_zones[0].clone();
    let targets = to.iter().map(|token| Ok((target(token, setup)?, token.at.clone())));
    let targets = targets.collect::<Result<Vec<_>, Diagnostic>>()?;
    let parsed = options::parse(directive, &targets, setup)?;

    let (mut zones, mut positions) = (Vec::new(), HashMap::new());
    let mut position_of = |block_zone: &Name| {
        let zone = if block_zone.as_ref().is_within(from.as_ref()) { block_zone } else { &from };
        *positions.entry(zone.clone()).or_insert_with(|| {
            zones.push(zone.clone());
            zones.len() - 1
        })
    };
    let route_zones =
        setup.server_zones.iter().map(|server_zone| position_of(&server_zone.zone)).collect();
    let options = Arc::new(parsed.options);
    let stanza =
        setup.reload_state(&format!("forward {number}"), |_| upstream::Stanza::new(&options));
    let spec = Arc::new(StanzaSpec { stanza, zones, targets, options });
    Ok(Stanza { spec, from, except: parsed.except.into(), next_on: parsed.next_on, route_zones })
}

fn target(token: &Token, setup: &mut Setup<'_>) -> Result<Target, Diagnostic> {
    let target = Target::parse_in_corefile(token.as_str())
        .map_err(|error| Diagnostic { help: error.help, ..token.error(error.message) })?;
    // Only when checking: the daemon logs these problems itself, whenever they arise.
    if let (Target::ResolvConf(path), Mode::Check) = (&target, setup.mode) {
        setup
            .warnings
            .extend(upstream::warnings_about_file(path).into_iter().map(|it| token.error(it)));
        if let Some(problem) = upstream::problem_with_file(path) {
            setup
                .warn(token.error(problem).help("queries get SERVFAIL until there is an upstream"));
        }
    }
    Ok(target)
}

#[derive(Clone)]
struct Forward {
    stanzas: Arc<[Stanza]>,
    overridden: Arc<OverriddenNames>,
}

impl Plugin for Forward {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        match self.forward_from(0, request) {
            Some(_) if is_coredns_probe(request.query) => {
                Reply::new(reply, request.query, Rcode::NXDOMAIN);
                Step::Reply
            }
            step => step.unwrap_or(Step::Next),
        }
    }
}

impl Forward {
    /// The step for the first matching stanza from position `first` on.
    fn forward_from(&self, first: usize, request: &Request<'_>) -> Option<Step> {
        let (name, stanzas) = (request.query.name(), &self.stanzas);
        let position = (first..stanzas.len()).find(|&position| stanzas[position].matches(name))?;
        let Some(route) = stanzas[position].route(request) else {
            return Some(Step::Fail(Failure::of_forwarding(
                &ForwardError::NoUpstream,
                request.query,
            )));
        };
        let looks_at_reply = !stanzas[position].next_on.is_never() || !self.overridden.is_empty();
        let then = looks_at_reply.then(|| {
            let this = self.clone();
            Box::new(move |request: &Request<'_>, outcome, reply: &mut Vec<u8>| match outcome {
                Outcome::Answered => this.after_reply(position, request, reply),
                Outcome::Failed(failure) if this.loops_on(position, request, failure.rcode) => {
                    let next = this.forward_from(position + 1, request);
                    next.unwrap_or_else(|| Outcome::Failed(failure).into())
                }
                failed => failed.into(),
            }) as Resume
        });
        Some(Step::Forward { route, then })
    }

    /// Whether `next` applies to our own failure: it stands for the reply that a loop would end in.
    fn loops_on(&self, position: usize, request: &Request<'_>, rcode: Rcode) -> bool {
        self.stanzas[position].next_on.rcodes.contains(&rcode)
            && !upstream::is_probe(request.query.name())
            && loops_for(&self.stanzas[position..=position], request)
    }

    fn after_reply(&self, position: usize, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let goes_on = self.stanzas[position].next_on.applies_to(reply);
        let next = goes_on.then(|| self.forward_from(position + 1, request)).flatten();
        next.unwrap_or_else(|| aliases::follow(&self.overridden, request, reply))
    }
}

/// CoreDNS's `loop` plugin exits if it sees `HINFO DIGITS.DIGITS.ZONE` a third time.
fn is_coredns_probe(query: &Query<'_>) -> bool {
    let is_number = |label: &[u8]| label.iter().all(u8::is_ascii_digit);
    query.qtype == RecordType::HINFO
        && query.name().labels().take(2).filter(|it| is_number(it)).count() == 2
}
