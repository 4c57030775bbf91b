//! What the cluster targets share: the kubelet hands CoreDNS a resolv.conf that names only unloop.

use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::corefile::{ClusterZone, join};
use super::draft::Draft;
use super::former::Former;
use super::record::Part;
use super::{Target, microk8s, parse_domain, paths, rancher};
use crate::ops::host::{Node, Origin, Setting};

pub(super) fn wire(draft: &mut Draft<'_>, node: &Node, former: &Former) -> anyhow::Result<()> {
    let resolv_conf = former.redirected_to(draft.record.listener.ip);
    draft.put(Part::PodResolvConf, paths::KUBELET_RESOLV_CONF, resolv_conf)?;
    if node.distribution.is_rancher() {
        rancher::wire(draft, node)
    } else {
        microk8s::wire(draft, node)
    }
}

/// The resolv.conf that the kubelet would be told to use, were it not for unloop.
pub(super) fn former_resolv_conf(node: &Node) -> Option<PathBuf> {
    let last = node.resolv_confs.iter().rfind(|setting| !is_ours(setting))?;
    Some(last.value.clone()).filter(|path| path.is_absolute())
}

pub(super) fn is_ours(setting: &Setting<PathBuf>) -> bool {
    setting.value == Path::new(paths::KUBELET_RESOLV_CONF)
}

/// The cluster's domain and its servers, from the options or else from the node's files.
pub(super) fn zone(draft: &mut Draft<'_>, node: &Node) -> anyhow::Result<ClusterZone> {
    let options = &draft.record.options;
    // The kubelet may hand pods another address, such as a node's cache.
    let dns = node.dns_service_ips.as_ref().unwrap_or(&node.cluster_dns);
    let domain = &node.cluster_domain;
    // Until the distribution is there, nothing says that this node will be a server.
    let unit = PathBuf::from(format!("/etc/systemd/system/{}.service", node.unit));
    let is_there = [&unit, &node.config_file, &node.data_dir].iter().any(|p| draft.root.exists(p));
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
        if is_left_out && (*origin == Origin::Assumed || (*origin == Origin::Default && !is_there))
        {
            draft.warn(format!(
                "assumed {option} {value}, as this node's files do not say; give it if it differs"
            ));
        }
    }
    draft.note(format!("Names in {} go to the cluster's DNS at {servers}.", zone.domain));
    Ok(zone)
}

/// What makes pods notice a change, in order. unloop never restarts a cluster itself.
pub(super) fn follow_up(command: &str, target: Target, unit: &str) -> [String; 3] {
    let (name, kubectl) = match target {
        Target::Systemd => ("the kubelet".to_owned(), "kubectl"),
        Target::Microk8s => ("MicroK8s".to_owned(), "microk8s kubectl"),
        Target::K3s | Target::Rke2 => (target.to_string(), "kubectl"),
    };
    [
        format!("Repeat this on every node: unloop {command}"),
        format!("Restart {name} on each node, one at a time. Here: systemctl restart {unit}"),
        format!(
            "Recreate the CoreDNS pods: {kubectl} -n kube-system delete pod -l k8s-app=kube-dns"
        ),
    ]
}
