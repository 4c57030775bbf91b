//! k3s or RKE2 rejects the host's resolv.conf files, and gives pods a public resolver.

use crate::ops::discovery::Fact;
use crate::ops::doctor::{Facts, Notes, Severity, fixes};
use crate::ops::host::Inherited;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let node = facts.site.node()?;
    if let Inherited::PublicFallback(reasons) = node.inherited(&facts.site.root)? {
        let message = format!(
            "{} will silently give pods 8.8.8.8, which knows no private name, because {}",
            node.distribution,
            reasons.join(", and ")
        );
        notes.add(Severity::Warning, message, fixes::install(facts));
    }
    Ok(())
}
