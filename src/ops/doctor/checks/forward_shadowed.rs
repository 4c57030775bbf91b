//! An earlier `forward` in the same block takes every query that a later one was meant for.

use crate::dns::wire::Name;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Fact, quoted};
use crate::ops::doctor::{ClusterCorefile, Facts, Notes, Severity, fixes};
use crate::upstream::sources::override_file::Override;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let cluster = facts.site.cluster()?;
    let corefile = ClusterCorefile::read(cluster)?;
    for forwards in corefile.forwards() {
        for (index, late) in forwards.iter().enumerate() {
            let Some(early) = forwards[..index].iter().find(|it| it.shadows(&late.from)) else {
                continue;
            };
            // Importing ahead of the stock `forward` is the supported way to replace it.
            if late.source.config_map == corefile.config_map
                && early.source.config_map != corefile.config_map
            {
                continue;
            }
            let message = format!("{late} has no effect, because {early} comes first");
            let (kubectl, config_map) =
                (cluster.kubectl(SYSTEM_NAMESPACE), &late.source.config_map);
            let edit = format!("{kubectl} edit configmap {}", quoted(config_map));
            if is_in_override(facts, &late.from) {
                let message = message + ", but the override has that zone";
                notes.add(Severity::Info, message, edit + &fixes::comment("remove that `forward`"));
            } else {
                let fix = fixes::set_zone(facts, &late.from.to_string(), late.targets());
                notes.add(Severity::Warning, message, fix);
            }
        }
    }
    Ok(())
}

fn is_in_override(facts: &Facts, zone: &Name) -> bool {
    let current = match &facts.forwarding().pod_override {
        Some(current) => current.clone().ok(),
        None => facts.state.as_ref().ok().and_then(|state| Override::read(state).ok()),
    };
    current.is_some_and(|current| current.zones.contains_key(zone))
}
