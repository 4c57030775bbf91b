//! The commands that several checks suggest. Whatever comes from a file or a cluster is quoted.

mod resolv_conf;
mod upstreams;

use std::net::IpAddr;
use std::path::Path;

pub(super) use resolv_conf::{edit_resolv_conf, use_real_nameservers};
pub(super) use upstreams::{
    install, install_with, is_usable, set_daemon_zone, set_upstreams, set_zone, words,
};

use super::Facts;
use crate::ops::discovery::objects::{DNS_LABEL, SYSTEM_NAMESPACE};
use crate::ops::discovery::{Cluster, Fact, RunningPod, listed, quoted};
use crate::ops::host::Distribution::{K3s, Kubeadm, MicroK8s, Rke2};
use crate::ops::host::{Node, Origin};

const COMMENT: &str = "  # ";

/// The `--ip` flags for every DNS address, because each run of `reserve` replaces the last.
pub(super) fn addresses_to_reserve(addresses: &[IpAddr]) -> String {
    addresses.iter().map(|address| format!(" --ip {address}")).collect()
}

/// The start of a kubectl command, even if no cluster was found.
pub(super) fn kubectl(facts: &Facts, namespace: &str) -> String {
    let kubectl = facts.site.cluster().map(|cluster| cluster.kubectl(namespace));
    kubectl.unwrap_or_else(|_| format!("kubectl -n {}", quoted(namespace)))
}

pub(super) fn recreate_dns_pods(facts: &Facts) -> String {
    format!("{} delete pods -l {}={}", kubectl(facts, SYSTEM_NAMESPACE), DNS_LABEL.0, DNS_LABEL.1)
}

/// The command that gives pods a new resolv.conf. Deleting would lose a pod that has no controller
/// and leave a static pod running, so for those it ends the sandbox, which the kubelet makes anew.
pub(super) fn recreate(facts: &Facts, pods: &[&RunningPod]) -> String {
    let (mut commands, mut sandboxes) = (Vec::new(), Vec::new());
    for pod in pods {
        let object = facts.site.cluster().and_then(|it| it.pod(&pod.namespace, &pod.name));
        let has_controller = matches!(object, Ok(Some(object)) if object.has_controller());
        match pod.sandbox.filter(|_| !has_controller) {
            Some(id) => sandboxes.push(id),
            None => commands.push(format!(
                "{} delete pod {}",
                kubectl(facts, &pod.namespace),
                quoted(&pod.name)
            )),
        }
    }
    if !sandboxes.is_empty() {
        let why = comment("ends each pod's `pause` process, and the kubelet starts the pod again");
        commands.push(format!("sudo kill {}{why}", words(sandboxes)));
    }
    commands.join(" && ")
}

/// The command that makes kubeadm or MicroK8s create its DNS Service. k3s and RKE2 keep trying.
pub(super) fn create_dns_service(node: &Node, cluster: &Cluster) -> Option<String> {
    match node.distribution {
        MicroK8s => Some("sudo microk8s disable dns && sudo microk8s enable dns".to_owned()),
        // Without the cluster's configuration, kubeadm would use its default range and image.
        Kubeadm => Some(format!(
            "{} get configmap kubeadm-config -o 'jsonpath={{.data.ClusterConfiguration}}' | sudo \
             kubeadm init phase addon coredns --config /dev/stdin",
            cluster.kubectl(SYSTEM_NAMESPACE)
        )),
        K3s | Rke2 => None,
    }
}

/// The command that edits a file, with `change` as a shell comment.
pub(super) fn edit(file: &Path, change: &str) -> String {
    format!("sudoedit {}{}", quoted(file.display()), comment(change))
}

/// Two commands as one, with the comment of the first moved to the end.
pub(super) fn then(first: &str, second: &str) -> String {
    // Inside a quoted word, the mark of a comment leaves the quote open.
    let mut marks = first.match_indices(COMMENT).map(|(at, _)| at);
    let end = marks.find(|&at| shlex::split(&first[..at]).is_some()).unwrap_or(first.len());
    format!("{} && {second}{}", &first[..end], &first[end..])
}

/// The command that edits the file with a node's setting, and then restarts the kubelet.
pub(super) fn change_setting(node: &Node, origin: &Origin, change: &str) -> String {
    let file = quoted(origin.file().unwrap_or(&node.config_file).display());
    let reload = "sudo systemctl daemon-reload";
    format!("sudoedit {file} && {reload} && {}{}", restart(node), comment(change))
}

/// The command that sets the kubelet's cluster DNS, in this node's files or kubeadm's ConfigMap.
pub(super) fn set_cluster_dns(facts: &Facts, addresses: &[IpAddr]) -> Fact<String> {
    let change = format!("set the cluster DNS address to {}", listed(addresses));
    if let Ok(node) = facts.site.node() {
        if matches!(node.cluster_dns.origin, Origin::Generated(_)) {
            return Ok(restart(node) + &comment(&format!("first, on every server, {change}")));
        }
        match node.distribution {
            Kubeadm if node.cluster_dns.known().is_none() => {}
            K3s | Rke2 | MicroK8s | Kubeadm => {
                return Ok(change_setting(node, &node.cluster_dns.origin, &change));
            }
        }
    }
    let kubectl = facts.site.cluster()?.kubectl(SYSTEM_NAMESPACE);
    Ok(format!("{kubectl} edit configmap kubelet-config{}", comment(&change)))
}

pub(super) fn restart(node: &Node) -> String {
    format!("sudo systemctl restart {}", quoted(&node.unit))
}

/// A shell comment for the end of a command. Line breaks, which would end it, become spaces.
pub(super) fn comment(text: &str) -> String {
    format!("{COMMENT}{}", text.replace(char::is_control, " "))
}
