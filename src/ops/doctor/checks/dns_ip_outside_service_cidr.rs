//! The kubelet sends pods to an address that no Service can have.

use std::net::IpAddr;

use crate::ops::discovery::{Fact, Range, listed};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};
use crate::ops::host::{Node, Origin, is_link_local};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let site = &facts.site;
    let (kubelet_dns, ranges) = (site.kubelet_dns()?, site.service_ranges()?);
    let node = site.node().ok();
    let is_default = node.is_some_and(|node| node.cluster_dns.origin == Origin::Default);
    let pod_ranges = site.pod_ranges().unwrap_or_default();
    let contains = |range: &&Range, dns: &Range| range.net.contains(&dns.net);

    for dns in kubelet_dns.iter().filter(|dns| !ranges.iter().any(|it| contains(&it, dns))) {
        let address = dns.net.addr();
        let becomes_service = node.is_some_and(|node| is_requested_for_service(node, address));
        if facts.is_unloop(address) && !becomes_service {
            continue;
        }
        let (severity, consequence) = match pod_ranges.iter().find(|it| contains(it, dns)) {
            _ if is_default => (
                Severity::Warning,
                "either the range was changed, or the kubeconfig is for another cluster".into(),
            ),
            Some(pods) => (
                Severity::Error,
                format!("it is a pod address, from {pods}, and is lost when that pod is replaced"),
            ),
            None if is_link_local(address) && !becomes_service => (
                Severity::Info,
                "that is right only if a node-local DNS cache listens there".into(),
            ),
            None => (Severity::Error, "no DNS Service can have that address".into()),
        };
        let message = format!(
            "the kubelet's cluster-dns {dns} is outside the service range {}: {consequence}",
            listed(&ranges)
        );
        notes.add(severity, message, fixes::set_cluster_dns(facts, &site.dns_addresses()?)?);
    }
    Ok(())
}

/// k3s and RKE2 give their `cluster-dns` both to the kubelet and to the DNS Service.
fn is_requested_for_service(node: &Node, address: IpAddr) -> bool {
    node.deploys_coredns()
        && node.dns_service_ips.as_ref().is_some_and(|ips| ips.value.contains(&address))
}
