//! The daemon has proved that an upstream sends its queries back.

use crate::ops::discovery::Fact;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::doctor::{Facts, Notes, Severity, fixes};
use crate::server::status::{State, UpstreamRow};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let rows = &facts.daemon()?.upstreams;
    for row in rows.iter().filter(|row| row.state == State::Looping) {
        let UpstreamRow { zone, address, source, .. } = row;
        let evidence = row.evidence.clone().unwrap_or_default();
        let queries = evidence.only_type.map_or("queries".into(), |it| format!("{it} queries"));
        let message = format!(
            "the upstream {address} ({source}) sends {queries} for zone {zone} back to unloop, from \
             {}: {}",
            evidence.returned_from, evidence.explanation
        );
        // An override for these zones would lose the names of pods' and Services' addresses.
        if facts.forwarding().has_chart && ["in-addr.arpa.", "ip6.arpa."].contains(&zone.as_str()) {
            let kubectl = fixes::kubectl(facts, SYSTEM_NAMESPACE);
            let change = fixes::comment("make its `forward` name a resolver outside the cluster");
            let message = format!("{message}. Such lookups go on to the upstreams for `.`");
            notes.add(Severity::Info, message, format!("{kubectl} edit configmap coredns{change}"));
            continue;
        }
        let working =
            Vec::from_iter(facts.working_upstreams(zone).filter(|it| it.address != *address));
        // While another upstream answers, unloop routes around the loop.
        let severity = if working.is_empty() { Severity::Error } else { Severity::Warning };
        notes.add(
            severity,
            message,
            fixes::set_daemon_zone(facts, zone, working.iter().map(|it| &it.address)),
        );
    }
    Ok(())
}
