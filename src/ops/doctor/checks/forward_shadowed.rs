//! An earlier `forward` in the same block takes every query that a later one was meant for.

use crate::dns::wire::Name;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Fact, quoted};
use crate::ops::doctor::{ClusterCorefile, Facts, Notes, Severity, fixes};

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
            let fix = if late.from == Name::root() {
                fixes::with_override(facts, &format!("set {}", fixes::words(late.targets())))
            } else {
                let targets = fixes::words(late.targets());
                let words = format!("set --zone {} {targets}", quoted(&late.from));
                let kubectl = cluster.kubectl(SYSTEM_NAMESPACE);
                let own_block = format!("give {} a server block of its own", late.from);
                let edit = format!("{kubectl} edit configmap {}", late.source.config_map);
                match fixes::install(facts) {
                    Some(_) => fixes::with_override(facts, &words),
                    None => edit + &fixes::comment(&own_block),
                }
            };
            notes.add(Severity::Warning, message, fix);
        }
    }
    Ok(())
}
