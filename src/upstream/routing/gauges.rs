//! The series that each upstream of each zone has for as long as it is configured.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::upstream::health::HealthState;
use crate::upstream::metrics::{self, LOOPING, LOOPS_DETECTED, UP};
use crate::upstream::route::{MemberRef, Route};

/// The `to` label of a zone without upstreams, which counts as down so that alerts fire for it.
const NO_UPSTREAM: &str = "none";

#[derive(Default)]
pub struct Gauges {
    exported: HashSet<[String; 2]>,
}

impl Gauges {
    pub fn follow(&mut self, routes: &[Arc<Route>]) {
        // Stanzas on different listeners can have the same labels, and then the worse news counts.
        let mut by_labels = HashMap::<_, Vec<MemberRef>>::new();
        for route in routes {
            if route.members.is_empty() {
                by_labels.entry([route.zone.to_string(), NO_UPSTREAM.to_owned()]).or_default();
            }
            for (index, member) in route.members.iter().enumerate() {
                let labels = [route.zone.to_string(), member.upstream.metrics.to().to_owned()];
                by_labels
                    .entry(labels)
                    .or_default()
                    .push(MemberRef { route: route.clone(), index });
            }
        }
        for [zone, to] in self.exported.extract_if(|labels| !by_labels.contains_key(labels)) {
            UP.remove(&[&zone, &to]);
            LOOPING.remove(&[&zone, &to]);
            LOOPS_DETECTED.remove(&[&zone, &to]);
        }
        metrics::keep_only(&by_labels.keys().map(|[_, to]| to.as_str()).collect());
        for (labels, member_refs) in by_labels {
            let values = labels.each_ref().map(String::as_str);
            let (member_refs, same_seats) = (member_refs.clone(), member_refs);
            UP.with(&values).follow(move || {
                Some(f64::from(!any(&member_refs, is_down)? && !member_refs.is_empty()))
            });
            LOOPING.with(&values).follow(move || Some(f64::from(any(&same_seats, loops)?)));
            LOOPS_DETECTED.with(&values).add(0);
            self.exported.insert(labels);
        }
    }
}

/// `None` if all of them are stand-ins that are not needed.
fn any(member_refs: &[MemberRef], test: fn(&MemberRef) -> bool) -> Option<bool> {
    let active =
        member_refs.iter().filter(|member_ref| member_ref.route.is_active(member_ref.member()));
    active.map(test).max().or(member_refs.is_empty().then_some(false))
}

fn is_down(member_ref: &MemberRef) -> bool {
    member_ref.upstream().health.state() == HealthState::Down
}

fn loops(member_ref: &MemberRef) -> bool {
    member_ref.member().loops.any(|scope| scope.suffix == member_ref.route.zone)
}
