//! A nameserver that this host relies on does not answer, or gives an error for nearly everything.

use crate::ops::discovery::{Fact, Unavailable, quoted};
use crate::ops::doctor::live::Outcome;
use crate::ops::doctor::report::Severity;
use crate::ops::doctor::resolvers::Nameserver;
use crate::ops::doctor::{Facts, Notes, fixes};
use crate::server::status::{State, UpstreamRow};
use crate::upstream::UsualError;
use crate::upstream::sources::address::{Scheme, Target};
use crate::upstream::sources::override_file::Override;

/// A server that stands in for the others of its zone.
struct Upstream {
    zone: String,
    address: String,
    source: String,
    /// Why it is of no use, as a phrase.
    fault: Option<String>,
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    if let (Ok(_), Ok(Some(file))) = (facts.site.node(), facts.inherited())
        && file.kept().is_empty()
    {
        let message = format!("pods inherit {}, which names no nameserver", file.path.display());
        notes.add(Severity::Error, message, fixes::use_servers(facts, &file.path, []));
    }
    let inherited = notes.if_known(inherited(facts)).unwrap_or_default();
    let own = notes.if_known(unloops_own(facts)).unwrap_or_default();
    let mut reported = Vec::new();
    for mut upstreams in [own, inherited] {
        for upstream in upstreams.iter_mut().filter(|it| it.fault.is_some()) {
            upstream.fault.take_if(|_| answers_its_own_names(facts, &upstream.address));
        }
        for Upstream { zone, address, source, fault } in &upstreams {
            let Some(fault) = fault.as_ref().filter(|_| !reported.contains(address)) else {
                continue;
            };
            reported.push(address.clone());
            let working = upstreams.iter().filter(|it| it.zone == *zone && it.fault.is_none());
            let working: Vec<_> = working.map(|it| &it.address).collect();
            let (severity, consequence) = match working[..] {
                [] => (Severity::Error, "No other is left"),
                _ => (Severity::Warning, "Queries that try it first are delayed, or fail"),
            };
            let message = format!("the nameserver {address} ({source}) {fault}. {consequence}");
            let fix = if address.parse().is_ok_and(|address| facts.is_unloop(address)) {
                "sudo systemctl restart unloop".to_owned()
            } else {
                let zone =
                    if zone == "." { String::new() } else { format!("--zone {} ", quoted(zone)) };
                fixes::with_override(facts, &format!("set {zone}{}", fixes::words(working)))
            };
            notes.add(severity, message, fix);
        }
    }
    Ok(())
}

/// A DNS firewall drops the test question, and a resolver may fail just one busy zone.
fn answers_its_own_names(facts: &Facts, address: &str) -> bool {
    let asked = || {
        let row = facts.daemon().ok()?.upstreams.iter().find(|row| row.address == address)?;
        let name = row.answered_name.as_ref()?.parse().ok()?;
        let server = plain_server(address.parse().ok()?, String::new())?;
        facts.query_source().ok()?.resolve([(&server, &name)]).pop()
    };
    matches!(asked(), Some(Outcome::Addresses(_) | Outcome::NoAddress | Outcome::NoSuchName))
}

fn inherited(facts: &Facts) -> Fact<Vec<Upstream>> {
    facts.query_source()?;
    let file = facts.chosen_resolvers()?;
    if file.kept().is_empty() {
        return Err(Unavailable::new(format!("{} names no nameserver", file.path.display())));
    }
    ask(facts, file.kept().iter().map(|server| (".".to_owned(), server.clone())).collect())
}

/// The upstreams of the running daemon, or else those that the override would give it.
fn unloops_own(facts: &Facts) -> Fact<Vec<Upstream>> {
    let Ok(status) = facts.daemon() else {
        let current = Override::read(facts.state.as_ref()?).map_err(Unavailable::new)?;
        let targets = current.zones.iter().flat_map(|(zone, targets)| {
            let source = |line| format!("line {line} of the override");
            targets.iter().filter_map(move |(target, line)| {
                Some((zone.to_string(), plain_server(target.clone(), source(line))?))
            })
        });
        return ask(facts, targets.collect());
    };
    let (mut to_ask, mut judged) = (Vec::new(), Vec::new());
    // A looping upstream has a check of its own.
    for row in status.upstreams.iter().filter(|row| row.state != State::Looping) {
        let UpstreamRow { zone, address, source, .. } = row.clone();
        let server = address.parse().ok().and_then(|target| plain_server(target, source.clone()));
        let error = row.failing_with.as_ref().and_then(|code| code.parse().ok()).map(UsualError);
        match server.filter(|_| facts.query_source().is_ok() && error.is_none()) {
            Some(server) => to_ask.push((zone, server)),
            None => {
                let fault = match row.state {
                    State::Down => Some("is down, says the daemon".to_owned()),
                    State::Healthy | State::Looping => error.map(|error| error.to_string()),
                };
                judged.push(Upstream { zone, address, source, fault });
            }
        }
    }
    judged.extend(ask(facts, to_ask)?);
    Ok(judged)
}

fn plain_server(target: Target, source: String) -> Option<Nameserver> {
    match target {
        Target::Server(endpoint) if endpoint.scheme == Scheme::Dns => {
            Some(Nameserver { endpoint, source })
        }
        _ => None,
    }
}

/// Any reply to the question will do: a server for private zones may well refuse the question.
fn ask(facts: &Facts, servers: Vec<(String, Nameserver)>) -> Fact<Vec<Upstream>> {
    if servers.is_empty() {
        return Ok(Vec::new());
    }
    let outcomes = facts.query_source()?.greet(servers.iter().map(|(_, server)| server));
    let judge = |((zone, server), outcome): ((String, Nameserver), Outcome)| {
        let fault =
            (!outcome.is_reply() || outcome == Outcome::AccessDenied).then(|| outcome.to_string());
        Upstream { zone, address: server.address(), source: server.source, fault }
    };
    Ok(servers.into_iter().zip(outcomes).map(judge).collect())
}
