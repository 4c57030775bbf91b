//! The series that each upstream of each zone has for as long as it is configured.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::support::metrics::Registry;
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
    pub fn follow(&mut self, registry: &Registry, routes: &[Arc<Route>]) {
        // Stanzas on different listeners can have the same labels, and then the worse state is shown.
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
            UP.remove(registry, &[&zone, &to]);
            LOOPING.remove(registry, &[&zone, &to]);
            LOOPS_DETECTED.remove(registry, &[&zone, &to]);
        }
        metrics::keep_only(registry, &by_labels.keys().map(|[_, to]| to.as_str()).collect());
        for (labels, members) in by_labels {
            let values = labels.each_ref().map(String::as_str);
            let (members, same_members) = (members.clone(), members);
            UP.with(registry, &values)
                .follow(move || Some(f64::from(!any(&members, is_down)? && !members.is_empty())));
            LOOPING
                .with(registry, &values)
                .follow(move || Some(f64::from(any(&same_members, loops)?)));
            LOOPS_DETECTED.with(registry, &values).add(0);
            self.exported.insert(labels);
        }
    }
}

/// `None` if all of them are behind a stub that does not loop, and so unused.
fn any(members: &[MemberRef], test: fn(&MemberRef) -> bool) -> Option<bool> {
    let active = members.iter().filter(|member| member.route.is_active(member.member()));
    active.map(test).max().or(members.is_empty().then_some(false))
}

fn is_down(member: &MemberRef) -> bool {
    member.upstream().health.state() == HealthState::Down
}

fn loops(member: &MemberRef) -> bool {
    member.member().loops.any(|scope| scope.suffix == member.route.zone)
}
