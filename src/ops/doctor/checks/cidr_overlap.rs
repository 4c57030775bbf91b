//! The service or pod range overlaps the other one, the node network or the parent's ranges.

use crate::ops::discovery::{Cluster, Fact, Range, overlap, quoted};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};
use crate::ops::host::uplink_networks;

/// A kind of address, and its ranges.
type Kind = (&'static str, Vec<Range>);

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let site = &facts.site;
    let services = ("service range", notes.if_known(site.service_ranges()).unwrap_or_default());
    let pods = ("pod range", notes.if_known(site.pod_ranges()).unwrap_or_default());
    // A tenant's nodes are its parent's pods, so these ranges are not compared with each other.
    let mut external = vec![("node network", node_ranges(facts, notes))];
    external.extend(parent_ranges(facts, notes));

    report(facts, notes, &services, &pods, &external);
    for own in [&services, &pods] {
        for other in &external {
            report(facts, notes, own, other, &external);
        }
    }
    Ok(())
}

/// One finding for each address family, however many nodes are involved.
fn report(facts: &Facts, notes: &mut Notes, own: &Kind, other: &Kind, external: &[Kind]) {
    for is_ipv4 in [true, false] {
        let ours = own.1.iter().filter(|range| range.net.addr().is_ipv4() == is_ipv4);
        let mut pairs = ours
            .flat_map(|a| other.1.iter().filter(|b| overlap(a.net, b.net)).map(move |b| (a, b)));
        let Some((a, b)) = pairs.next() else { continue };
        let more = match pairs.count() {
            0 => String::new(),
            count => format!(" (and {count} more like it)"),
        };
        let message = format!(
            "the {} {a} overlaps the {} {b}{more}, so packets for one can end up in the other",
            own.0, other.0
        );
        notes.add(Severity::Error, message, suggestion(facts, b, external));
    }
}

fn suggestion(facts: &Facts, clash: &Range, external: &[Kind]) -> String {
    let mut command = "unloop cidr suggest".to_owned();
    if clash.net.addr().is_ipv6() {
        command += " --within fd00::/8";
    }
    let networks = external.iter().flat_map(|(_, ranges)| ranges).map(|range| range.net);
    let wide = networks.filter(|net| net.prefix_len() < net.max_prefix_len());
    for net in ipnet::IpNet::aggregate(&wide.chain([clash.net]).collect()) {
        command += &format!(" --avoid {net}");
    }
    if let Some(Ok(parent)) = &facts.parent {
        command += &format!(" --parent-kubeconfig {}", quoted(&parent.kubeconfig));
    }
    command + &fixes::comment("then create the cluster again with those ranges")
}

fn node_ranges(facts: &Facts, notes: &mut Notes) -> Vec<Range> {
    let site = &facts.site;
    let mut ranges = Vec::new();
    if let Ok(node) = site.node() {
        let uplinks = notes.if_known(uplink_networks(&site.root).map_err(Into::into));
        let uplinks = uplinks.into_iter().flatten();
        ranges.extend(uplinks.map(|(net, interface)| Range::new(net, format!("on {interface}"))));
        if let Some(addresses) = &node.addresses {
            ranges.extend(addresses.value.iter().map(|&ip| Range::new(ip, &addresses.origin)));
        }
    }
    match site.cluster().and_then(Cluster::node_addresses) {
        Ok(addresses) => ranges.extend(addresses),
        Err(reason) if ranges.is_empty() => notes.skip(reason),
        Err(_) => {}
    }
    ranges
}

fn parent_ranges(facts: &Facts, notes: &mut Notes) -> Vec<Kind> {
    let named = facts.parent_cidrs.iter().map(|&net| Range::new(net, "--parent-cidr"));
    let mut kinds = vec![("parent cluster's range", named.collect())];
    let parent = facts.parent.as_ref().map(|parent| parent.as_ref().map_err(Into::into));
    if let Some(parent) = parent.and_then(|parent| notes.if_known(parent)) {
        for (kind, ranges) in [
            ("parent cluster's service range", parent.service_ranges().map(<[Range]>::to_vec)),
            ("parent cluster's pod range", parent.pod_ranges()),
            ("parent cluster's node address", parent.node_addresses()),
        ] {
            kinds.push((kind, notes.if_known(ranges).unwrap_or_default()));
        }
    }
    kinds
}
