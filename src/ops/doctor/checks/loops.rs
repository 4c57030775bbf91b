//! The daemon has proved that an upstream sends its queries back.

use crate::ops::discovery::Fact;
use crate::ops::doctor::{Facts, Notes, Severity};
use crate::server::status::{State, UpstreamRow};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    for row in facts.daemon()?.upstreams.iter().filter(|row| row.state == State::Looping) {
        let UpstreamRow { zone, address, source, .. } = row;
        let evidence = row.evidence.clone().unwrap_or_default();
        let queries = evidence.only_type.map_or("queries".into(), |it| format!("{it} queries"));
        let message = format!(
            "the upstream {address} ({source}) sends {queries} for zone {zone} back to unloop, from \
             {}: {}",
            evidence.returned_from, evidence.explanation
        );
        notes.add(Severity::Error, message, evidence.fix);
    }
    Ok(())
}
