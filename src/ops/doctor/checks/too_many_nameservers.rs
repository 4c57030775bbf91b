//! A resolv.conf names more servers than are used.

use crate::ops::discovery::{Fact, listed};
use crate::ops::doctor::{Facts, Nameserver, Notes, Severity, fixes};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let file = facts.chosen_resolvers()?;
    if !file.dropped().is_empty() {
        let message = format!(
            "the kubelet, like libc, keeps only the first three nameservers, and drops {}",
            listed(file.dropped())
        );
        let forwarding = facts.forwarding();
        if forwarding.pod_override.is_none() && forwarding.inherits() {
            let fix = fixes::set_upstreams(facts, file.nameservers.iter().map(Nameserver::address));
            notes.add(Severity::Warning, message, fix);
        } else {
            let fix = fixes::edit_resolv_conf(facts, &file.path, &file.dropped()[0].address());
            let severity = if forwarding.inherits() { Severity::Warning } else { Severity::Info };
            notes.add(severity, message, fix);
        }
    }
    Ok(())
}
