//! The upstreams of cluster DNS give different answers, and CoreDNS takes any one of them.

use crate::ops::discovery::{Fact, Unavailable};
use crate::ops::doctor::queries::{Outcome, evidence};
use crate::ops::doctor::{ClusterCorefile, Facts, Notes, Severity, fixes};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let (name, dns_client, servers) = (facts.name()?, facts.dns_client()?, &facts.upstreams()?);
    if servers.len() < 2 {
        return Ok(());
    }
    let outcomes = dns_client.resolve(servers.iter().map(|server| (server, name)));
    if let Some((silent, _)) = servers.iter().zip(&outcomes).find(|(_, it)| !it.is_reply()) {
        notes.skip(Unavailable::new(format!("{silent} did not answer for {name}")));
    }
    let replies: Vec<_> = outcomes.iter().filter(|outcome| outcome.is_reply()).collect();
    if replies.iter().all(|a| replies.iter().all(|b| agree(a, b))) {
        return Ok(());
    }

    let corefile = facts.site.cluster().and_then(ClusterCorefile::read);
    let is_ordered = facts.forwarding().pod_override.is_some()
        || corefile.is_ok_and(|it| it.default_forward().is_some_and(|it| it.is_sequential()));
    let (severity, consequence) = if is_ordered {
        (Severity::Info, "CoreDNS asks them in order, so this shows only when the first is down")
    } else if replies.iter().all(|reply| reply.has_address()) {
        (Severity::Warning, "CoreDNS picks one at random, so pods get now one answer, now another")
    } else {
        (Severity::Error, "CoreDNS picks one at random, so the name resolves only at times")
    };
    let message =
        format!("nameservers differ on {name}: {}. {consequence}", evidence(servers, &outcomes));
    let first = outcomes.iter().find(|outcome| outcome.has_address());
    let like_first = |outcome: &Outcome| first.is_some_and(|first| agree(first, outcome));
    let chosen = servers.iter().zip(&outcomes).filter(|(_, it)| like_first(it));
    notes.add(severity, message, fixes::set_upstreams(facts, chosen.map(|(it, _)| it.address())));
    Ok(())
}

/// One shared address counts as agreement: servers often return subsets of one large set.
fn agree(a: &Outcome, b: &Outcome) -> bool {
    match (a, b) {
        (Outcome::Addresses(a), Outcome::Addresses(b)) => !a.is_disjoint(b),
        _ => a.has_address() == b.has_address(),
    }
}
