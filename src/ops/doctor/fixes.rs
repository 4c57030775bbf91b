//! The commands that several checks suggest. Whatever comes from a file or a cluster is quoted.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;

use super::Facts;
use super::resolvers::Nameserver;
use crate::dns::lookup::is_resolved_stub;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Fact, listed, quoted};
use crate::ops::host::Distribution::{K3s, Kubeadm, MicroK8s, Rke2};
use crate::ops::host::{Node, Origin};
use crate::ops::install::InstallTarget;

/// Stands for an address that only the operator knows.
const PLACEHOLDER: &str = "NAMESERVER";

/// The install target for this host's distribution, if it has one.
fn cluster_target(facts: &Facts) -> Option<InstallTarget> {
    InstallTarget::for_distribution(facts.site.distribution?)
}

/// The command that makes unloop the upstream of CoreDNS, if the distribution has a target.
pub(super) fn install(facts: &Facts) -> Option<String> {
    Some(format!("sudo unloop install {}{}", cluster_target(facts)?, upstream_if_needed(facts)))
}

/// `install` fails without `--upstream` if none of the host's nameservers is usable.
fn upstream_if_needed(facts: &Facts) -> String {
    let shadowed = facts.site.service_ranges().unwrap_or_default();
    let is_usable = |server: &Nameserver| {
        // `install` finds the servers behind systemd-resolved's stub.
        is_resolved_stub(server.ip())
            || !server.is_local() && !shadowed.iter().any(|it| it.net.contains(&server.ip()))
    };
    let is_needed = !facts.is_unloop_installed()
        && facts.chosen_resolvers().is_ok_and(|file| !file.nameservers.iter().any(is_usable));
    if is_needed { format!(" --upstream {PLACEHOLDER}") } else { String::new() }
}

/// The arguments of `unloop install` for this host, with or without a cluster.
fn target(facts: &Facts) -> String {
    cluster_target(facts).map_or("systemd --take-over".to_owned(), |target| target.to_string())
}

fn has_unloop(facts: &Facts) -> bool {
    facts.is_unloop_installed() || facts.daemon().is_ok()
}

/// The `--ip` flags for every DNS address, because each run of `reserve` replaces the last.
pub(super) fn addresses_to_reserve(addresses: &[IpAddr]) -> String {
    addresses.iter().map(|address| format!(" --ip {address}")).collect()
}

/// The command `unloop override WORDS`, preceded by `unloop install` if that is needed.
pub(super) fn with_override(facts: &Facts, words: &str) -> String {
    let edit = format!("sudo unloop override {words}");
    if has_unloop(facts) {
        return edit;
    }
    format!("sudo unloop install {}{} && {edit}", target(facts), upstream_if_needed(facts))
}

/// The command that sends external names to `servers`, in order, instead of those in `file`.
/// Servers inside the cluster's service range are left out.
pub(super) fn use_servers<'a>(
    facts: &Facts,
    file: &Path,
    servers: impl IntoIterator<Item = &'a Nameserver>,
) -> String {
    let shadowed = facts.site.service_ranges().unwrap_or_default();
    let in_reach = |server: &&Nameserver| !shadowed.iter().any(|it| it.net.contains(&server.ip()));
    let servers = words(servers.into_iter().filter(in_reach).map(Nameserver::address));
    let lacks_target = facts.site.distribution.is_some() && cluster_target(facts).is_none();
    if lacks_target && !facts.is_unloop_installed() {
        return edit(file, &format!("keep only: {servers}"));
    }
    // With no working server to start from, `install` itself must be given one.
    if servers == PLACEHOLDER && !has_unloop(facts) {
        return format!("sudo unloop install {} --upstream {PLACEHOLDER}", target(facts));
    }
    with_override(facts, &format!("set {servers}"))
}

/// Servers as the arguments of a command, or a placeholder if there are none.
pub(super) fn words(servers: impl IntoIterator<Item = impl Display>) -> String {
    let words: Vec<_> = servers.into_iter().map(quoted).collect();
    if words.is_empty() { PLACEHOLDER.to_owned() } else { words.join(" ") }
}

/// The command that edits a file, with `change` as a shell comment.
pub(super) fn edit(file: &Path, change: &str) -> String {
    format!("sudoedit {}{}", quoted(file.display()), comment(change))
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
    format!("  # {}", text.replace(char::is_control, " "))
}
