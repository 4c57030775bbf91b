//! A nameserver that this host relies on does not answer, or gives an error for nearly everything.

use crate::ops::discovery::{Fact, Unavailable};
use crate::ops::doctor::queries::{DnsClient, Protocol, made_up_public_name};
use crate::ops::doctor::{Facts, Nameserver, Notes, Outcome, Severity, fixes};
use crate::server::status::{State, UpstreamRow};
use crate::upstream::UsualError;
use crate::upstream::sources::override_file::Override;

/// A nameserver to test. Those with the same zone are alternatives to each other.
struct TestedServer {
    zone: String,
    address: String,
    source: String,
    /// Why the server is unusable, as a phrase to follow its address.
    problem: Option<String>,
    /// What it does over TCP, if it answers over UDP alone.
    over_tcp: Option<Outcome>,
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    if let (Ok(_), Ok(Some(file))) = (facts.site.node(), facts.inherited())
        && file.kept().is_empty()
        && facts.forwarding().inherits()
    {
        let message = format!("pods inherit {}, which names no nameserver", file.path.display());
        notes.add(Severity::Error, message, fixes::set_upstreams(facts, [""; 0]));
    }
    let mut inherited = notes.if_known(inherited(facts)).unwrap_or_default();
    let own = notes.if_known(unloop_upstreams(facts)).unwrap_or_default();
    // A running unloop is silent while its upstreams are, and a restart would not help.
    let roots = Vec::from_iter(own.iter().filter(|it| it.zone == "."));
    if facts.daemon().is_ok() && roots.iter().all(|it| it.problem.is_some()) {
        inherited.retain(|it| !it.address.parse().is_ok_and(|address| facts.is_unloop(address)));
    }
    let mut reported = Vec::new();
    for (mut upstreams, is_daemons) in [(own, facts.daemon().is_ok()), (inherited, false)] {
        for upstream in &mut upstreams {
            if upstream.problem.is_some() && answers_known_name(facts, &upstream.address) {
                upstream.problem = None;
            }
        }
        for TestedServer { zone, address, source, problem, over_tcp } in &upstreams {
            let others = upstreams.iter().filter(|it| it.zone == *zone && it.address != *address);
            let working = Vec::from_iter(others.filter(|it| it.problem.is_none()));
            let (severity, what) = match (problem, over_tcp) {
                (Some(problem), _)
                    if working.is_empty() && (is_daemons || !facts.forwarding().has_fallback()) =>
                {
                    (Severity::Error, format!("{problem}. No other is left"))
                }
                (Some(problem), _) => (
                    Severity::Warning,
                    format!("{problem}. Queries that try it first are delayed, or fail"),
                ),
                (None, Some(outcome)) => {
                    (Severity::Warning, format!("fails for large answers: over TCP it {outcome}"))
                }
                (None, None) => continue,
            };
            let server = Nameserver::plain(address, "");
            let identity = server.as_ref().map_or(address.clone(), Nameserver::address);
            if reported.contains(&identity) {
                continue;
            }
            reported.push(identity);
            let message = format!("the nameserver {address} ({source}) {what}");
            let better = working.iter().filter(|it| it.over_tcp.is_none()).map(|it| &it.address);
            let fix = if address.parse().is_ok_and(|address| facts.is_unloop(address)) {
                "sudo systemctl restart unloop".to_owned()
            } else if is_daemons {
                fixes::set_daemon_zone(facts, zone, better)
            } else {
                fixes::set_zone(facts, zone, better)
            };
            notes.add(severity, message, fix);
        }
    }
    Ok(())
}

/// Retests a failing server with a name that it has answered for the daemon. A DNS firewall may
/// drop only the test query, and a resolver may fail for only one zone.
pub(super) fn answers_known_name(facts: &Facts, address: &str) -> bool {
    let asked = || {
        let row = facts.daemon().ok()?.upstreams.iter().find(|row| row.address == address)?;
        let name = row.answered_name.as_ref()?.parse().ok()?;
        let server = Nameserver::plain(address, "")?;
        facts.dns_client().ok()?.resolve([(&server, &name)]).pop()
    };
    asked().is_some_and(|outcome| outcome.is_answer())
}

fn inherited(facts: &Facts) -> Fact<Vec<TestedServer>> {
    facts.dns_client()?;
    let mut servers = facts.upstreams()?;
    if servers.is_empty() {
        return Err(Unavailable::new("there is no nameserver of plain DNS to ask"));
    }
    // In a Corefile, a loopback address is the pod's.
    servers.retain(|server| facts.forwarding().inherits() || !server.is_local());
    ask(facts, servers.into_iter().map(|server| (".".to_owned(), server)).collect())
}

/// Tests the running daemon's upstreams or, with no daemon, those in the override file.
fn unloop_upstreams(facts: &Facts) -> Fact<Vec<TestedServer>> {
    let Ok(status) = facts.daemon() else {
        let current = Override::read(facts.state.as_ref()?).map_err(Unavailable::new)?;
        let targets = current.zones.iter().flat_map(|(zone, targets)| {
            let source = |line| format!("line {line} of the override");
            targets.iter().filter_map(move |(target, line)| {
                Some((zone.to_string(), Nameserver::plain(&target.to_string(), source(line))?))
            })
        });
        return ask(facts, targets.collect());
    };
    let (mut to_ask, mut tested) = (Vec::new(), Vec::new());
    let cluster_dns = facts.site.dns_addresses().unwrap_or_default();
    let is_cluster_zone = |row: &UpstreamRow| {
        let server = Nameserver::plain(&row.address, "").filter(|_| row.zone != ".");
        server.is_some_and(|server| cluster_dns.contains(&server.ip()))
    };
    // Looping upstreams and cluster DNS have checks of their own.
    for row in
        status.upstreams.iter().filter(|it| it.state != State::Looping && !is_cluster_zone(it))
    {
        let UpstreamRow { zone, address, source, .. } = row.clone();
        let server = Nameserver::plain(&address, &source);
        let error = row.failing_with.as_ref().and_then(|code| code.parse().ok()).map(UsualError);
        match server.filter(|_| facts.dns_client().is_ok() && error.is_none()) {
            Some(server) => to_ask.push((zone, server)),
            None => {
                let problem = match row.state {
                    State::Down => Some("is down, says the daemon".to_owned()),
                    State::Healthy | State::Looping => error.map(|error| error.to_string()),
                };
                tested.push(TestedServer { zone, address, source, problem, over_tcp: None });
            }
        }
    }
    tested.extend(ask(facts, to_ask)?);
    Ok(tested)
}

/// Tests each server. A private zone's may reply with an error, since the question is not for it.
fn ask(facts: &Facts, servers: Vec<(String, Nameserver)>) -> Fact<Vec<TestedServer>> {
    if servers.is_empty() {
        return Ok(Vec::new());
    }
    let dns_client = facts.dns_client()?;
    let outcomes = dns_client.health_check(servers.iter().map(|(_, server)| server), Protocol::Udp);
    let result = |((zone, server), outcome): ((String, Nameserver), Outcome)| {
        let problem = match outcome {
            Outcome::Addresses(_) | Outcome::NoAddress | Outcome::NoSuchName => None,
            Outcome::Failure(_) if zone == "." => outside_failure(facts, dns_client, &server),
            Outcome::Failure(_) => None,
            Outcome::AccessDenied | Outcome::PortClosed | Outcome::NoReply(_) => {
                Some(outcome.to_string())
            }
        };
        let retried = problem.is_none().then(|| dns_client.health_check([&server], Protocol::Tcp));
        let over_tcp = retried.into_iter().flatten().find(|outcome| !outcome.is_reply());
        TestedServer { zone, address: server.address(), source: server.source, problem, over_tcp }
    };
    Ok(servers.into_iter().zip(outcomes).map(result).collect())
}

/// How a server fails outside names, unless it resolves `--name`. It may be in a loop of its own.
fn outside_failure(facts: &Facts, dns_client: &DnsClient, server: &Nameserver) -> Option<String> {
    // unloop passes on the failures of its upstreams, which are tested themselves.
    if facts.is_unloop(server.ip()) {
        return None;
    }
    let public = made_up_public_name();
    let names = [&public].into_iter().chain(facts.outside_name());
    let outcomes = dns_client.resolve(names.map(|name| (server, name)));
    let works = outcomes[0].is_answer() || outcomes.iter().any(Outcome::has_address);
    (!works).then(|| format!("fails for outside names: for {public}, it {}", outcomes[0]))
}
