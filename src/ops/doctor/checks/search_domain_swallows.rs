//! A search domain answers for names that do not exist.

use crate::dns::wire::Name;
use crate::ops::discovery::Fact;
use crate::ops::doctor::{Facts, Notes, Outcome, Severity, fixes};

/// As many search domains as the kubelet passes on.
const MAX_DOMAINS: usize = 32;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let file = facts.chosen_resolvers()?;
    let label = format!("no-such-name-{:08x}", rand::random::<u32>());
    let made_up = |domain: &String| {
        let domain = domain.parse::<Name>().ok().filter(|domain| !domain.as_ref().is_root())?;
        Some((domain.as_ref().child(label.as_bytes()).ok()?, domain))
    };
    let names: Vec<_> = file.search.iter().take(MAX_DOMAINS).filter_map(made_up).collect();
    let servers = file.kept();
    if names.is_empty() || servers.is_empty() {
        return Ok(());
    }
    let questions = names.iter().flat_map(|(name, _)| servers.iter().map(move |it| (it, name)));
    let outcomes = facts.dns_client()?.resolve(questions);

    for ((name, domain), outcomes) in names.iter().zip(outcomes.chunks(servers.len())) {
        let swallows = |outcome: &Outcome| outcome.has_address() || *outcome == Outcome::NoAddress;
        let Some((server, outcome)) = servers.iter().zip(outcomes).find(|(_, it)| swallows(it))
        else {
            if !outcomes.contains(&Outcome::NoSuchName) {
                notes.skip(format!("no nameserver gave an answer for the search domain {domain}"));
            }
            continue;
        };
        let consequence = if outcome.has_address() {
            "every pod can get that address for an outside name"
        } else {
            "musl (Alpine) ends its search there, and never tries the name as it was written"
        };
        let message = format!(
            "the search domain {domain} answers for unknown names: for {name}, {server} \
             {outcome}. Pods try their search domains first, so {consequence}"
        );
        let fix = fixes::edit(&file.path, &format!("take {domain} out of the search line"));
        notes.add(Severity::Warning, message, fix);
    }
    Ok(())
}
