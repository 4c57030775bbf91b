//! The commands that several checks suggest. Whatever comes from a file or a cluster is quoted.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;

use super::Facts;
use super::resolvers::Nameserver;
use crate::dns::lookup::is_resolved_stub;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Fact, listed, quoted};
use crate::ops::host::{Distribution, Node, Origin};

/// Stands for an address that only the operator knows.
const PLACEHOLDER: &str = "NAMESERVER";

/// Installs unloop where the kubelet hands it to CoreDNS, on the distributions that have a target.
pub(super) fn install(facts: &Facts) -> Option<String> {
    let distribution = facts.site.distribution.filter(|&it| it != Distribution::Kubeadm)?;
    Some(format!("sudo unloop install {}{}", distribution.id(), upstream_if_needed(facts)))
}

/// `install` forwards to the host's former nameservers, and stops if none of them will do.
fn upstream_if_needed(facts: &Facts) -> String {
    let shadowed = facts.site.service_ranges().unwrap_or_default();
    let will_do = |server: &Nameserver| {
        // It finds the servers behind a stub.
        is_resolved_stub(server.ip())
            || !server.is_local() && !shadowed.iter().any(|it| it.net.contains(&server.ip()))
    };
    let is_needed = !facts.is_unloop_installed()
        && facts.chosen_resolvers().is_ok_and(|file| !file.nameservers.iter().any(will_do));
    if is_needed { format!(" --upstream {PLACEHOLDER}") } else { String::new() }
}

/// The words of `unloop install` for this host, whatever runs on it.
fn target(facts: &Facts) -> &'static str {
    let distribution = facts.site.distribution.filter(|&it| it != Distribution::Kubeadm);
    distribution.map_or("systemd --take-over", Distribution::id)
}

fn has_unloop(facts: &Facts) -> bool {
    facts.is_unloop_installed() || facts.daemon().is_ok()
}

/// Reserves every DNS address at once: each run of `reserve` replaces the one before.
pub(super) fn addresses_to_reserve(addresses: &[IpAddr]) -> String {
    addresses.iter().map(|address| format!(" --ip {address}")).collect()
}

/// Runs `unloop override` with these words, installing unloop first if need be.
pub(super) fn with_override(facts: &Facts, words: &str) -> String {
    let edit = format!("sudo unloop override {words}");
    if has_unloop(facts) {
        return edit;
    }
    format!("sudo unloop install {}{} && {edit}", target(facts), upstream_if_needed(facts))
}

/// Has outside names go to these servers, in this order, instead of those in `file`. Any that
/// the cluster's service range shadows are left out.
pub(super) fn use_servers<'a>(
    facts: &Facts,
    file: &Path,
    servers: impl IntoIterator<Item = &'a Nameserver>,
) -> String {
    let shadowed = facts.site.service_ranges().unwrap_or_default();
    let in_reach = |server: &&Nameserver| !shadowed.iter().any(|it| it.net.contains(&server.ip()));
    let servers = words(servers.into_iter().filter(in_reach).map(Nameserver::address));
    if facts.site.distribution == Some(Distribution::Kubeadm) && !facts.is_unloop_installed() {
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

/// Opens a file, with what to change in a comment.
pub(super) fn edit(file: &Path, change: &str) -> String {
    format!("sudoedit {}{}", quoted(file.display()), comment(change))
}

/// Opens the file that holds a node's setting, and then restarts the kubelet.
pub(super) fn change_setting(node: &Node, origin: &Origin, change: &str) -> String {
    let file = quoted(origin.file().unwrap_or(&node.config_file).display());
    let reload = "sudo systemctl daemon-reload";
    format!("sudoedit {file} && {reload} && {}{}", restart(node), comment(change))
}

/// Has the kubelet give pods these addresses: by this node's files, or else by kubeadm's ConfigMap.
pub(super) fn set_cluster_dns(facts: &Facts, addresses: &[IpAddr]) -> Fact<String> {
    let change = format!("set the cluster DNS address to {}", listed(addresses));
    Ok(match facts.site.node() {
        Ok(node) if matches!(node.cluster_dns.origin, Origin::Generated(_)) => {
            restart(node) + &comment(&format!("first, on every server, {change}"))
        }
        Ok(node)
            if node.cluster_dns.known().is_some() || node.distribution != Distribution::Kubeadm =>
        {
            change_setting(node, &node.cluster_dns.origin, &change)
        }
        _ => {
            let kubectl = facts.site.cluster()?.kubectl(SYSTEM_NAMESPACE);
            format!("{kubectl} edit configmap kubelet-config{}", comment(&change))
        }
    })
}

pub(super) fn restart(node: &Node) -> String {
    format!("sudo systemctl restart {}", quoted(&node.unit))
}

/// A remark to end a command with. No text can break out of it.
pub(super) fn comment(text: &str) -> String {
    format!("  # {}", text.replace(char::is_control, " "))
}
