//! A cluster's node that runs inside another cluster, both with the same domain.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::PlanBuilder;
use super::corefile::ClusterZone;
use super::original_resolv_conf::OriginalResolvConf;
use crate::dns::lookup;
use crate::dns::wire::{Message, Name, RecordType, build_query};
use crate::ops::host::Node;

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a take-over sends the names in the cluster's domain.
pub(super) enum ClusterNames {
    /// To the node's own cluster.
    Own,
    /// To the parent, and what that does not know to the node's own cluster.
    ParentFirst,
    /// Where all other names go, as the node's own cluster hides the parent's DNS address.
    WithOthers,
}

/// The host must keep the parent's names, because its own server or registry may be among them.
pub(super) fn cluster_names(
    builder: &mut PlanBuilder,
    host: &OriginalResolvConf,
    node: &Node,
    zone: &ClusterZone,
    may_probe: bool,
) -> ClusterNames {
    let is_hidden = |ip: &IpAddr| {
        let mut ranges = node.service_cidrs.known().into_iter().flat_map(|it| &it.value);
        zone.servers.contains(ip) || ranges.any(|range| range.contains(ip))
    };
    let (hidden, mut reachable): (Vec<_>, Vec<_>) = host.servers().partition(is_hidden);
    reachable.retain(|ip| !ip.is_loopback() && *ip != builder.manifest.listener.ip);

    let server = node.server_url.as_ref().and_then(|url| url.parse::<http::Uri>().ok());
    let names = host.conf.search.iter().map(String::as_str);
    let mut names = names.chain(server.as_ref().and_then(http::Uri::host));
    let is_inside = |name: &str| {
        let name = format!(".{}", name.trim_end_matches('.').to_ascii_lowercase());
        name.ends_with(&format!(".{}", zone.domain))
    };
    builder.manifest.is_tenant = builder.manifest.is_tenant
        || names.any(is_inside)
        || may_probe && reachable.first().is_some_and(|&ip| is_cluster_dns(ip, &zone.domain));
    match builder.manifest.is_tenant {
        false => ClusterNames::Own,
        true if reachable.is_empty() && !hidden.is_empty() => ClusterNames::WithOthers,
        true => ClusterNames::ParentFirst,
    }
}

/// Asks for the record that the Kubernetes DNS specification requires of every cluster.
fn is_cluster_dns(server: IpAddr, domain: &str) -> bool {
    let ask = || {
        let name: Name = format!("dns-version.{domain}").parse().ok()?;
        let query = build_query(name.as_ref(), RecordType::TXT);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(lookup::ask(SocketAddr::new(server, 53), &query, PROBE_TIMEOUT)).ok()
    };
    let reply = ask().unwrap_or_default();
    Message::parse(&reply).is_ok_and(|it| it.records().any(|it| it.rtype == RecordType::TXT))
}
