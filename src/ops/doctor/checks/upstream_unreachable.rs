//! A nameserver that this host relies on does not answer, or gives an error for nearly everything.

use crate::ops::discovery::{Fact, Unavailable, quoted};
use crate::ops::doctor::{Facts, Nameserver, Notes, Outcome, Severity, fixes};
use crate::server::status::{State, UpstreamRow};
use crate::upstream::UsualError;
use crate::upstream::sources::address::{Scheme, Target};
use crate::upstream::sources::override_file::Override;

/// A nameserver to test. Those with the same zone are alternatives to each other.
struct TestedServer {
    zone: String,
    address: String,
    source: String,
    /// Why the server is unusable, as a phrase to follow its address.
    problem: Option<String>,
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    if let (Ok(_), Ok(Some(file))) = (facts.site.node(), facts.inherited())
        && file.kept().is_empty()
    {
        let message = format!("pods inherit {}, which names no nameserver", file.path.display());
        notes.add(Severity::Error, message, fixes::use_servers(facts, &file.path, []));
    }
    let inherited = notes.if_known(inherited(facts)).unwrap_or_default();
    let own = notes.if_known(unloop_upstreams(facts)).unwrap_or_default();
    let mut reported = Vec::new();
    for mut upstreams in [own, inherited] {
        for upstream in &mut upstreams {
            if upstream.problem.is_some() && answers_known_name(facts, &upstream.address) {
                upstream.problem = None;
            }
        }
        for TestedServer { zone, address, source, problem } in &upstreams {
            let Some(problem) = problem.as_ref().filter(|_| !reported.contains(address)) else {
                continue;
            };
            reported.push(address.clone());
            let working = upstreams.iter().filter(|it| it.zone == *zone && it.problem.is_none());
            let working: Vec<_> = working.map(|it| &it.address).collect();
            let (severity, consequence) = match working[..] {
                [] => (Severity::Error, "No other is left"),
                _ => (Severity::Warning, "Queries that try it first are delayed, or fail"),
            };
            let message = format!("the nameserver {address} ({source}) {problem}. {consequence}");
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

/// Retests a failing server with a name that it has answered for the daemon. A DNS firewall may
/// drop only the test query, and a resolver may fail for only one zone.
fn answers_known_name(facts: &Facts, address: &str) -> bool {
    let asked = || {
        let row = facts.daemon().ok()?.upstreams.iter().find(|row| row.address == address)?;
        let name = row.answered_name.as_ref()?.parse().ok()?;
        let server = plain_server(address.parse().ok()?, String::new())?;
        facts.dns_client().ok()?.resolve([(&server, &name)]).pop()
    };
    matches!(asked(), Some(Outcome::Addresses(_) | Outcome::NoAddress | Outcome::NoSuchName))
}

fn inherited(facts: &Facts) -> Fact<Vec<TestedServer>> {
    facts.dns_client()?;
    let file = facts.chosen_resolvers()?;
    if file.kept().is_empty() {
        return Err(Unavailable::new(format!("{} names no nameserver", file.path.display())));
    }
    ask(facts, file.kept().iter().map(|server| (".".to_owned(), server.clone())).collect())
}

/// Tests the running daemon's upstreams or, with no daemon, those in the override file.
fn unloop_upstreams(facts: &Facts) -> Fact<Vec<TestedServer>> {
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
    let (mut to_ask, mut tested) = (Vec::new(), Vec::new());
    // A looping upstream has a check of its own.
    for row in status.upstreams.iter().filter(|row| row.state != State::Looping) {
        let UpstreamRow { zone, address, source, .. } = row.clone();
        let server = address.parse().ok().and_then(|target| plain_server(target, source.clone()));
        let error = row.failing_with.as_ref().and_then(|code| code.parse().ok()).map(UsualError);
        match server.filter(|_| facts.dns_client().is_ok() && error.is_none()) {
            Some(server) => to_ask.push((zone, server)),
            None => {
                let problem = match row.state {
                    State::Down => Some("is down, says the daemon".to_owned()),
                    State::Healthy | State::Looping => error.map(|error| error.to_string()),
                };
                tested.push(TestedServer { zone, address, source, problem });
            }
        }
    }
    tested.extend(ask(facts, to_ask)?);
    Ok(tested)
}

fn plain_server(target: Target, source: String) -> Option<Nameserver> {
    match target {
        Target::Server(endpoint) if endpoint.scheme == Scheme::Dns => {
            Some(Nameserver { endpoint, source })
        }
        _ => None,
    }
}

/// Tests each server. An error reply passes, as a server for private zones may refuse the query.
fn ask(facts: &Facts, servers: Vec<(String, Nameserver)>) -> Fact<Vec<TestedServer>> {
    if servers.is_empty() {
        return Ok(Vec::new());
    }
    let outcomes = facts.dns_client()?.health_check(servers.iter().map(|(_, server)| server));
    let result = |((zone, server), outcome): ((String, Nameserver), Outcome)| {
        let problem =
            (!outcome.is_reply() || outcome == Outcome::AccessDenied).then(|| outcome.to_string());
        TestedServer { zone, address: server.address(), source: server.source, problem }
    };
    Ok(servers.into_iter().zip(outcomes).map(result).collect())
}
