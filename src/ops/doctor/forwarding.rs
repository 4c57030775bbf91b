//! Where the cluster's DNS pods send the names that are not the cluster's.

use std::path::Path;

use super::{ClusterCorefile, Nameserver};
use crate::dns::wire::Name;
use crate::k8s::{OVERRIDE_KEY, override_in};
use crate::ops::cluster::nodes::CHART_PODS;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Cluster, Fact, Input, Unavailable};
use crate::upstream::sources::address::Target;
use crate::upstream::sources::override_file::Override;

/// The volume that the sidecar and the replacement read their override from, and its ConfigMap.
pub(super) const POD_OVERRIDE: &str = "unloop-override";

/// The default is what every distribution ships.
#[derive(Default)]
pub(super) struct Forwarding {
    pub upstreams: Upstreams,
    /// The override, if unloop runs inside the DNS pods, or before them as the chart's node cache.
    pub pod_override: Option<Fact<Override>>,
    pub has_chart: bool,
}

#[derive(Default)]
pub(super) enum Upstreams {
    /// The nameservers that the pods inherit from the node.
    #[default]
    Inherited,
    /// Those that a ConfigMap names. Only servers of plain DNS are listed.
    Named { config_map: String, servers: Vec<Nameserver> },
}

impl Forwarding {
    pub fn read(cluster: &Cluster) -> Self {
        let mut pods = cluster.dns_pods().unwrap_or_default();
        pods.retain(|pod| pod.is_current());
        let has_unloop =
            !pods.is_empty() && pods.iter().all(|pod| pod.config_map(POD_OVERRIDE).is_some());
        let has_chart = cluster.pods(SYSTEM_NAMESPACE, CHART_PODS).is_ok_and(|it| !it.is_empty());
        let pod_override = (has_unloop || has_chart).then(|| read_override(cluster));
        let overridden = pod_override.iter().flatten().find_map(|it| it.zones.get(&Name::root()));
        let upstreams = match overridden {
            Some(targets) => in_override(targets),
            None => in_corefile(cluster, has_unloop),
        };
        Self { upstreams: upstreams.unwrap_or_default(), pod_override, has_chart }
    }

    pub fn inherits(&self) -> bool {
        matches!(self.upstreams, Upstreams::Inherited)
    }

    /// Whether unloop in the pods has somewhere to turn when its upstreams loop or are down.
    pub fn has_fallback(&self) -> bool {
        self.pod_override.iter().flatten().any(|current| !current.fallback.is_empty())
    }
}

fn read_override(cluster: &Cluster) -> Fact<Override> {
    let found = cluster.config_map(POD_OVERRIDE)?.unwrap_or_default();
    let unreadable =
        |reason| Unavailable::unreadable(Input::ConfigMap(POD_OVERRIDE.to_owned()), reason);
    let bytes = override_in(&found.data, &found.binary_data)
        .map_err(|error| unreadable(error.to_string()))?;
    Override::parse(Path::new(OVERRIDE_KEY), &bytes)
        .map_err(|error| unreadable(format!("cannot parse ConfigMap {POD_OVERRIDE}: {error}")))
}

fn in_override(targets: &[(Target, u32)]) -> Option<Upstreams> {
    if matches!(targets, [(Target::ResolvConf(_), _)]) {
        return None;
    }
    let servers = targets.iter().filter_map(|(target, line)| {
        let source = format!("ConfigMap {POD_OVERRIDE}, {OVERRIDE_KEY}:{line}");
        Nameserver::plain(&target.to_string(), source)
    });
    Some(Upstreams::Named { config_map: POD_OVERRIDE.to_owned(), servers: servers.collect() })
}

fn in_corefile(cluster: &Cluster, has_unloop: bool) -> Option<Upstreams> {
    let corefile = ClusterCorefile::read(cluster).ok()?;
    let Some(forward) = corefile.default_forward() else {
        return Some(Upstreams::Named { config_map: corefile.config_map, servers: Vec::new() });
    };
    let servers = forward.targets().filter_map(|target| Nameserver::plain(target, forward.source));
    let servers = Vec::from_iter(servers);
    // The sidecar listens on loopback, and forwards to what the pod inherits.
    if forward.uses_resolv_conf() || (has_unloop && servers.iter().any(Nameserver::is_local)) {
        return None;
    }
    Some(Upstreams::Named { config_map: forward.source.config_map.clone(), servers })
}
