//! The rows of `unloop status`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::status::{CacheFigures, LoopEvidence, State, UpstreamRow};
use crate::config::Config;
use crate::plugins::cache_totals;
use crate::support::metrics::Registry;
use crate::upstream::{Explanation, HealthState, Member, Role, Route, UnprovedLoop, Verdict};

pub fn upstream_rows(routes: &[Arc<Route>], now: Instant) -> Vec<UpstreamRow> {
    let mut rows = Vec::new();
    for route in routes {
        for member in route.members.iter().filter(|member| route.is_active(member)) {
            let health = &member.upstream.health;
            let plain = UpstreamRow {
                zone: route.zone.to_string(),
                address: member.upstream.to_string(),
                source: member.source.clone(),
                state: if health.state() == HealthState::Down {
                    State::Down
                } else {
                    State::Healthy
                },
                fallback: member.role == Role::Fallback,
                round_trip_ms: health.round_trip().map(|time| time.as_micros() as f64 / 1e3),
                failing_with: health.usual_error(now).map(|error| error.0.to_string()),
                answered_name: health.answered_question().map(|(name, _)| name.to_string()),
                evidence: None,
            };
            let findings = member.loops.findings();
            let verdicts = findings.iter().flat_map(|findings| &findings.verdicts);
            let looping = |verdict: &Verdict| UpstreamRow {
                zone: verdict.scope.suffix.to_string(),
                state: State::Looping,
                evidence: Some(evidence(member, verdict, now)),
                ..plain.clone()
            };
            // A loop narrower than its stanza is a row of its own, beside the one for the rest.
            let (same_zone, narrower): (Vec<_>, Vec<_>) =
                verdicts.partition(|verdict| verdict.scope.suffix == route.zone);
            let is_total = same_zone.iter().any(|verdict| verdict.scope.only_type.is_none());
            rows.extend(same_zone.into_iter().map(looping));
            rows.extend((!is_total).then(|| plain.clone()));
            rows.extend(narrower.into_iter().map(looping));
        }
    }
    merged(rows)
}

/// Makes the fix of each loop one for the whole cluster, unless the node's own file has the fault.
pub fn advise_cluster_override(rows: &mut [UpstreamRow], own_file: &str) {
    let rows = rows.iter_mut().filter(|row| !row.source.starts_with(&format!("{own_file}:")));
    for evidence in rows.filter_map(|row| row.evidence.as_mut()) {
        evidence.fix = evidence.fix.replacen("override set", "override set --cluster", 1);
    }
}

/// What is wrong with upstreams that are neither down nor proved to loop.
pub fn upstream_warnings(routes: &[Arc<Route>], now: Instant) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    for Member { upstream, source, loops, .. } in routes.iter().flat_map(|route| &route.members) {
        if let Some(error) = upstream.health.usual_error(now) {
            warnings.insert(format!("upstream {upstream} ({source}) {error}"));
        }
        if let Some(unproved) = loops.unproved(now) {
            let UnprovedLoop { name, qtype, asked_again_from, .. } = &*unproved;
            warnings.insert(format!(
                "upstream {upstream} ({source}) left {name} {qtype} unanswered several times, while \
                 {asked_again_from} kept asking it again, so it was held back for a few seconds. If \
                 the upstream forwards from that address, this is a loop that no probe can prove"
            ));
        }
    }
    warnings
}

/// One line of the override applies to every stanza above its zone. It gets one row, the worst.
fn merged(rows: Vec<UpstreamRow>) -> Vec<UpstreamRow> {
    let (mut kept, mut positions) = (Vec::<UpstreamRow>::new(), HashMap::new());
    for row in rows {
        let only_type = row.evidence.as_ref().and_then(|evidence| evidence.only_type.clone());
        let key = (row.zone.clone(), row.address.clone(), row.source.clone(), only_type);
        let position = *positions.entry(key).or_insert(kept.len());
        match kept.get_mut(position) {
            None => kept.push(row),
            Some(known) if row.state > known.state => *known = row,
            Some(_) => {}
        }
    }
    kept
}

fn evidence(member: &Member, verdict: &Verdict, now: Instant) -> LoopEvidence {
    let Explanation { id, cause, fix, command } = Explanation::of(&member.upstream, verdict);
    LoopEvidence {
        only_type: verdict.scope.only_type.map(|qtype| qtype.to_string()),
        returned_from: verdict.returned_from.to_string(),
        protocol: verdict.protocol.as_str().to_owned(),
        age_seconds: now.saturating_duration_since(verdict.since).as_secs(),
        cause: id.to_owned(),
        explanation: format!("{cause}: {fix}"),
        fix: command,
    }
}

pub fn cache_figures(config: &Config, metrics: &Registry) -> CacheFigures {
    let ((entries, capacity), totals) = (config.cache_size(), cache_totals(metrics));
    CacheFigures {
        entries: entries as u64,
        capacity: capacity as u64,
        hits: totals.hits,
        misses: totals.misses,
        served_stale: totals.served_stale,
    }
}
