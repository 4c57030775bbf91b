//! Cluster DNS is reached, but does not give a pod its answers, whatever the cause.

use super::unreachable_from_pods::endpoints;
use super::upstream_unreachable::answers_known_name;
use crate::dns::wire::Name;
use crate::ops::discovery::objects::{DNS_LABEL, SYSTEM_NAMESPACE};
use crate::ops::discovery::{Fact, RunningPod, Unavailable};
use crate::ops::doctor::queries::{DnsClient, made_up_public_name};
use crate::ops::doctor::{Facts, Nameserver, Notes, Outcome, Severity, fixes};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    facts.site.node()?;
    let clients = facts.pod_clients(|pod| !pod.is_cluster_dns())?;
    let (cluster_dns, inside) = (facts.cluster_dns()?, api_server_name(facts)?);
    // The Service leads to any one replica, and each may have other upstreams.
    let mut servers = vec![cluster_dns[0].clone()];
    servers.extend(endpoints(facts, &cluster_dns).ok().flatten().unwrap_or_default());
    let reached = clients.iter().find_map(|(pod, client)| {
        let outcomes = client.resolve(servers.iter().map(|server| (server, &inside)));
        outcomes[0].is_reply().then_some((pod, client, outcomes))
    });
    let (pod, client, outcomes) =
        reached.ok_or_else(|| Unavailable::new(format!("no pod reaches {}", servers[0])))?;
    let replies = Vec::from_iter(servers.iter().zip(outcomes).filter(|(_, it)| it.is_reply()));
    if let Some((server, outcome)) = replies.iter().find(|(_, it)| !it.has_address()) {
        let message = format!(
            "for {inside}, cluster DNS at {server} {outcome} to pod {pod}: it cannot reach the API \
             server, or serves another domain than the kubelet's"
        );
        let (kubectl, (key, value)) = (fixes::kubectl(facts, SYSTEM_NAMESPACE), DNS_LABEL);
        notes.add(Severity::Error, message, format!("{kubectl} logs -l {key}={value}"));
    }
    let servers = Vec::from_iter(replies.iter().map(|(server, _)| *server));
    check_outside_names(facts, notes, pod, client, &servers);
    Ok(())
}

/// A refusal is a failure like any other: CoreDNS and dnsmasq refuse once a loop has filled them.
fn check_outside_names(
    facts: &Facts,
    notes: &mut Notes,
    pod: &RunningPod,
    client: &DnsClient,
    servers: &[&Nameserver],
) {
    let name = made_up_public_name();
    let outcomes = client.resolve(servers.iter().map(|&server| (server, &name)));
    let Some((server, outcome)) = servers.iter().zip(outcomes).find(|(_, it)| !it.is_answer())
    else {
        return;
    };
    let mut message =
        format!("outside names fail in pod {pod}: for {name}, cluster DNS at {server} {outcome}");
    let severity = match name_that_works(facts, client, server) {
        Some(other) => {
            message += &format!(". It does resolve {other}, so that may be on purpose");
            Severity::Warning
        }
        None => Severity::Error,
    };
    let uses_unloop = facts.upstreams().is_ok_and(|servers| facts.names_only_unloop(&servers));
    let fix = match facts.daemon() {
        Err(_) if uses_unloop => "sudo systemctl restart unloop".to_owned(),
        _ => fixes::set_upstreams(facts, [""; 0]),
    };
    notes.add(severity, message, fix);
}

/// An outside name that `server` resolves, as behind a DNS firewall or a server for private zones.
fn name_that_works(facts: &Facts, client: &DnsClient, server: &Nameserver) -> Option<Name> {
    let resolve = |name: &Name| client.resolve([(server, name)]).pop();
    // A short name of a Service gets NXDOMAIN at best, so only an address counts.
    let named = facts.outside_name().filter(|it| resolve(it).is_some_and(|it| it.has_address()));
    // Caches keep a name after a fault, so its upstream itself must answer it, and fail the others.
    let is_selective = |address: &str| {
        let fails_others = |(host, upstream): (&DnsClient, Nameserver)| {
            !host.resolve([(&upstream, &made_up_public_name())]).iter().any(Outcome::is_answer)
        };
        answers_known_name(facts, address)
            && facts.dns_client().ok().zip(Nameserver::plain(address, "")).is_some_and(fails_others)
    };
    let rows = facts.working_upstreams(".").filter(|row| is_selective(&row.address));
    let mut known = rows.filter_map(|row| row.answered_name.as_ref()?.parse().ok());
    named.cloned().or_else(|| known.find(|it| resolve(it).as_ref().is_some_and(Outcome::is_answer)))
}

/// A name that every cluster has.
pub(super) fn api_server_name(facts: &Facts) -> Fact<Name> {
    let name = format!("kubernetes.default.svc.{}", facts.site.cluster_domain());
    name.parse().map_err(Unavailable::new)
}
