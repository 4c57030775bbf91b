//! Running pods keep the nameservers that they started with, which the kubelet no longer gives.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::ops::discovery::{Fact, RunningPod, listed};
use crate::ops::doctor::queries::{DnsClient, Protocol, evidence};
use crate::ops::doctor::{Facts, Nameserver, Notes, Outcome, Severity, fixes};
use crate::ops::install::paths::is_node_address;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    facts.site.node()?;
    let Some(inherited) = facts.inherited()? else { return Ok(()) };
    let addresses =
        |servers: &[Nameserver]| BTreeSet::from_iter(servers.iter().map(Nameserver::ip));
    let cluster_dns = facts.cluster_dns().ok().map(|servers| addresses(&servers));
    let current = [Some(addresses(inherited.kept())), cluster_dns];
    let is_installed = facts.names_only_unloop(inherited.kept());

    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    // `override-not-in-effect` names the DNS pods that predate an install.
    for pod in facts.pods()?.iter().filter(|pod| !(is_installed && pod.is_cluster_dns())) {
        let servers = pod.nameservers.iter().copied().collect();
        if is_stale(facts, pod, &servers, &current) {
            groups.entry((!pod.is_cluster_dns(), servers)).or_default().push(pod);
        }
    }
    for ((is_ordinary, servers), pods) in groups {
        let since = if is_installed && !servers.iter().any(|&ip| facts.is_unloop(ip)) {
            "before unloop was installed, so the override does not apply to them"
        } else {
            "before the kubelet's nameservers changed"
        };
        let mut message =
            format!("these pods still use {}, from {since}: {}", listed(&servers), listed(&pods));
        let severity = match silence(facts, pods[0], &servers) {
            Some(evidence) => {
                message += &format!(". They resolve nothing: {evidence}");
                Severity::Error
            }
            None if is_ordinary => Severity::Info,
            None => Severity::Warning,
        };
        notes.add(severity, message, fixes::recreate(facts, &pods));
    }
    Ok(())
}

/// `current` is what the kubelet gives now under each DNS policy, where that is known.
fn is_stale(
    facts: &Facts,
    pod: &RunningPod,
    servers: &BTreeSet<IpAddr>,
    current: &[Option<BTreeSet<IpAddr>>],
) -> bool {
    if servers.is_empty() || current.iter().flatten().any(|given| given == servers) {
        return false;
    }
    let object = facts.site.cluster().and_then(|it| it.pod(&pod.namespace, &pod.name));
    match object.ok().flatten().filter(|_| current.iter().all(Option::is_some)) {
        Some(object) => {
            let own = object.spec.dns_config.nameservers.iter().filter_map(|it| it.parse().ok());
            let own: BTreeSet<_> = own.collect();
            object.is_current()
                && object.spec.dns_policy != "None"
                && !current
                    .iter()
                    .flatten()
                    .any(|given| given.is_subset(servers) && servers.is_subset(&(given | &own)))
        }
        // The pod may have chosen its own, so count only those that it can have had from the host.
        None => {
            let hosts = facts.host_servers().unwrap_or_default();
            servers.iter().all(|&ip| is_node_address(ip) || hosts.iter().any(|it| it.ip() == ip))
        }
    }
}

/// What each server did, if none of them replies to the pod.
fn silence(facts: &Facts, pod: &RunningPod, servers: &BTreeSet<IpAddr>) -> Option<String> {
    facts.dns_client().ok()?;
    let server = |&ip| Nameserver::at((ip, 53).into(), format!("resolv.conf of {pod}"));
    let servers = Vec::from_iter(servers.iter().map(server));
    let outcomes = DnsClient::in_pod(pod).ok()?.health_check(&servers, Protocol::Udp);
    (!outcomes.iter().any(Outcome::is_reply)).then(|| evidence(&servers, &outcomes))
}
