//! What the cluster targets share: the kubelet gives CoreDNS a resolv.conf that names only unloop.

use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::InstallTarget;
use crate::ops::host::{Distribution, Node, Origin, Setting};
use crate::ops::install::corefile::{ClusterZone, join};
use crate::ops::install::{PlanBuilder, options::parse_domain, paths};

/// Everything in which the cluster targets differ.
pub struct ClusterTarget {
    pub distribution: Distribution,
    /// What the user is told to restart.
    pub name: &'static str,
    pub kubectl: &'static str,
    /// Services that unloop must start before, even if they are not installed yet.
    pub units: &'static [&'static str],
    /// Whether the kubelet's original setting is replaced, so that only the manifest has it.
    pub overwrites_resolv_conf_setting: bool,
    /// Plans the change that makes the kubelet use [`paths::KUBELET_RESOLV_CONF`].
    pub configure_kubelet: fn(&mut PlanBuilder, &Node) -> anyhow::Result<()>,
}

/// The resolv.conf that the kubelet would be told to use, were it not for unloop.
pub fn original_resolv_conf(node: &Node) -> Option<PathBuf> {
    let last = node.resolv_confs.iter().rfind(|setting| !is_ours(setting))?;
    Some(last.value.clone()).filter(|path| path.is_absolute())
}

pub fn is_ours(setting: &Setting<PathBuf>) -> bool {
    setting.value == Path::new(paths::KUBELET_RESOLV_CONF)
}

/// The cluster's domain and its servers, from the options or else from the node's files.
pub fn zone(builder: &mut PlanBuilder, node: &Node) -> anyhow::Result<ClusterZone> {
    let options = &builder.manifest.options;
    // Prefer the DNS Service's address: the kubelet's may be that of a node-local cache.
    let dns = node.dns_service_ips.as_ref().unwrap_or(&node.cluster_dns);
    let domain = &node.cluster_domain;
    // Until the distribution is installed its defaults are guesses, as the node may be an agent.
    let unit = PathBuf::from(format!("/etc/systemd/system/{}.service", node.unit));
    let is_installed =
        [&unit, &node.config_file, &node.data_dir].iter().any(|p| builder.root.exists(p));
    let zone = ClusterZone {
        domain: match &options.cluster_domain {
            Some(given) => given.clone(),
            None => parse_domain(&domain.value).map_err(|why| {
                anyhow!("the cluster domain is {:?} ({}): {why}", domain.value, domain.origin)
            })?,
        },
        servers: options.cluster_dns.map_or_else(|| dns.value.clone(), |ip| vec![ip]),
    };
    let servers = join(&zone.servers);
    let guesses = [
        (options.cluster_dns.is_none(), &dns.origin, "--cluster-dns", &servers),
        (options.cluster_domain.is_none(), &domain.origin, "--cluster-domain", &zone.domain),
    ];
    for (is_left_out, origin, option, value) in guesses {
        if is_left_out
            && (*origin == Origin::Assumed || (*origin == Origin::Default && !is_installed))
        {
            builder.warn(format!(
                "assumed {option} {value}, as this node's files do not say; give it if it differs"
            ));
        }
    }
    Ok(zone)
}

/// What the user must do for pods to see a change, in order. unloop never restarts a cluster.
pub fn follow_up(command: &str, target: InstallTarget, unit: &str) -> [String; 3] {
    let (name, kubectl) =
        target.cluster().map_or(("the kubelet", "kubectl"), |it| (it.name, it.kubectl));
    [
        format!("Repeat this on every node: unloop {command}"),
        format!("Restart {name} on each node, one at a time. Here: systemctl restart {unit}"),
        format!(
            "Recreate the CoreDNS pods: {kubectl} -n kube-system delete pod -l k8s-app=kube-dns"
        ),
    ]
}
