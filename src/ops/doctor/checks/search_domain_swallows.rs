//! A search domain gives something other than NXDOMAIN for names that do not exist.

use std::iter::once;

use crate::dns::wire::Name;
use crate::ops::discovery::{Fact, RunningPod, Unavailable, listed};
use crate::ops::doctor::queries::made_up_name;
use crate::ops::doctor::{Facts, Notes, Outcome, Severity, fixes};

/// As many search domains as the kubelet passes on.
const MAX_DOMAINS: usize = 32;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let file = facts.chosen_resolvers()?;
    // Running pods keep the search line that they started with.
    let mut pods = Vec::from_iter(facts.pods().into_iter().flatten());
    pods.retain(|pod| pod.network.is_some() && !pod.is_cluster_dns());
    let own_domain =
        facts.site.node().ok().and_then(|_| facts.site.cluster_domain().parse::<Name>().ok());
    let mut names = Vec::new();
    for text in file.search.iter().chain(pods.iter().flat_map(|pod| &pod.search)) {
        if let Ok(domain) = text.parse::<Name>()
            && !domain.as_ref().is_root()
            && own_domain.as_ref().is_none_or(|own| !domain.as_ref().is_within(own.as_ref()))
            && names.len() < MAX_DOMAINS
            && names.iter().all(|(_, known)| *known != text)
        {
            names.extend(made_up_name(&domain).map(|name| (name, text)));
        }
    }
    if names.is_empty() {
        return Ok(());
    }
    let (dns_client, servers) = (facts.dns_client()?, facts.outside_resolvers()?);
    if servers.is_empty() {
        return Ok(());
    }
    // A server that fails for this name too is at fault, not the domain.
    let control = made_up_name(&Name::root()).unwrap_or_else(Name::root);
    let asked = once(&control).chain(names.iter().map(|(name, _)| name));
    let outcomes =
        dns_client.resolve(asked.flat_map(|name| servers.iter().map(move |it| (it, name))));
    let (controls, outcomes) = outcomes.split_at(servers.len());

    for ((name, domain), outcomes) in names.iter().zip(outcomes.chunks(servers.len())) {
        let mut said = servers.iter().zip(outcomes).zip(controls);
        let Some(((server, outcome), _)) = said.find(|((_, outcome), control)| {
            **outcome != Outcome::NoSuchName && (outcome.is_answer() || control.is_answer())
        }) else {
            if !outcomes.contains(&Outcome::NoSuchName) {
                let reason = format!("no nameserver gave an answer for the search domain {domain}");
                notes.skip(Unavailable::new(reason));
            }
            continue;
        };
        let consequence = match outcome {
            Outcome::Addresses(_) => "every pod can get that address for an outside name",
            Outcome::NoReply(_) => "every lookup waits for it, and musl (Alpine) then gives up",
            _ => "musl (Alpine) ends its search there, and never tries the name as it was written",
        };
        let mut message = format!(
            "the search domain {domain} does not deny unknown names: for {name}, {server} \
             {outcome}. Pods try their search domains first, so {consequence}"
        );
        let fix = if file.search.contains(domain) {
            fixes::edit_resolv_conf(facts, &file.path, domain)
        } else {
            let mut having = pods.clone();
            having.retain(|pod| pod.search.contains(domain));
            message += &format!(". These pods have it: {}", listed(&having));
            drop_from_pods(facts, &having, domain)
        };
        notes.add(Severity::Warning, message, fix);
    }
    Ok(())
}

fn drop_from_pods(facts: &Facts, pods: &[&RunningPod], domain: &String) -> String {
    let asks_for_it = |pod: &&&RunningPod| {
        let object = facts.site.cluster().and_then(|it| it.pod(&pod.namespace, &pod.name));
        matches!(object, Ok(Some(object)) if object.spec.dns_config.searches.contains(domain))
    };
    match pods.iter().find(asks_for_it) {
        Some(pod) => format!(
            "{} edit WORKLOAD{}",
            fixes::kubectl(facts, &pod.namespace),
            fixes::comment(&format!("remove {domain} from the dnsConfig of {pod}"))
        ),
        None => fixes::recreate(facts, pods),
    }
}
