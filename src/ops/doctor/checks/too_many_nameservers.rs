//! A resolv.conf names more servers than are used.

use crate::ops::discovery::{Fact, listed};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let file = facts.chosen_resolvers()?;
    if !file.dropped().is_empty() {
        let message = format!(
            "the kubelet, like libc, keeps only the first three nameservers, and drops {}",
            listed(file.dropped())
        );
        let fix = match fixes::install(facts) {
            Some(_) => fixes::use_servers(facts, &file.path, &file.nameservers),
            None => fixes::edit(&file.path, "keep the three nameservers that matter"),
        };
        notes.add(Severity::Warning, message, fix);
    }
    Ok(())
}
