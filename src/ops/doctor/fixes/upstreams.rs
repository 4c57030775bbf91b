//! The commands that change where queries are sent. Each has every step that this host needs.

use std::fmt::Display;

use super::{comment, kubectl, recreate_dns_pods, restart};
use crate::dns::lookup::is_resolved_stub;
use crate::k8s::OVERRIDE_KEY;
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::quoted;
use crate::ops::doctor::forwarding::{POD_OVERRIDE, Upstreams};
use crate::ops::doctor::{Facts, Nameserver};
use crate::ops::host::Distribution;
use crate::ops::install::{InstallTarget, paths};
use crate::server::status::State;
use crate::support::state_dir::StateDir;
use crate::upstream::sources::override_file::Override;

/// Stands for an address that only the operator knows.
const PLACEHOLDER: &str = "NAMESERVER";

/// The command that makes unloop the upstream of CoreDNS, or of a host that is no node.
pub fn install(facts: &Facts) -> String {
    install_with(facts, "")
}

/// Like [`install`], with more flags, each after a space.
pub fn install_with(facts: &Facts, flags: &str) -> String {
    let upstreams = upstreams_if_needed(facts, &[]);
    format!("{}{upstreams}{}", install_command(facts, flags), restart_cluster(facts))
}

/// The command that sends the cluster's outside names to `servers`, in order.
pub fn set_upstreams(facts: &Facts, servers: impl IntoIterator<Item = impl Display>) -> String {
    set_zone(facts, ".", servers)
}

/// Like [`set_upstreams`], for one zone.
pub fn set_zone(
    facts: &Facts,
    zone: &str,
    servers: impl IntoIterator<Item = impl Display>,
) -> String {
    set(facts, Some(zone).filter(|zone| *zone != "."), &usable(facts, zone, servers))
}

/// The command that changes a zone for the daemon on this host, whoever uses it.
pub fn set_daemon_zone(
    facts: &Facts,
    zone: &str,
    servers: impl IntoIterator<Item = impl Display>,
) -> String {
    let servers = usable(facts, zone, servers);
    let zone = Some(zone).filter(|zone| *zone != ".");
    match facts.state.as_ref().is_ok_and(StateDir::is_daemon_in_pod) {
        true => set(facts, zone, &servers),
        false => override_command(zone, &servers),
    }
}

/// The servers that may be advised for a zone. A private zone's may be inside the cluster.
fn usable(
    facts: &Facts,
    zone: &str,
    servers: impl IntoIterator<Item = impl Display>,
) -> Vec<String> {
    let advisable = |text: String| match Nameserver::plain(&text, "") {
        Some(server) if zone == "." => is_usable(facts, &server).then(|| server.address()),
        Some(server) => (!is_own(facts, &server)).then(|| server.address()),
        None => Some(text),
    };
    servers.into_iter().map(|server| server.to_string()).filter_map(advisable).collect()
}

fn override_command(zone: Option<&str>, servers: &[String]) -> String {
    // A zone may have come from the network, so it must not pass for a flag.
    let flag = zone.map_or(String::new(), |zone| {
        format!(" --zone{}{}", if zone.starts_with('-') { '=' } else { ' ' }, quoted(zone))
    });
    format!("sudo unloop override set{flag} {}", words(servers))
}

/// Whether unloop could send outside names to a server without getting them back.
pub fn is_usable(facts: &Facts, server: &Nameserver) -> bool {
    let mut rows = facts.daemon().into_iter().flat_map(|status| &status.upstreams);
    let address = server.endpoint.to_string();
    !(is_own(facts, server)
        || facts.is_in_cluster(server.ip())
        || (server.is_local() && server.endpoint.port == 53)
        || rows.any(|row| row.state == State::Looping && row.zone == "." && row.address == address))
}

fn is_own(facts: &Facts, server: &Nameserver) -> bool {
    let (ip, port) = (server.ip(), server.endpoint.port);
    facts.daemon_listens_on((ip, port).into())
        || (port == 53 && (paths::is_node_address(ip) || facts.is_unloop(ip)))
}

fn set(facts: &Facts, zone: Option<&str>, servers: &[String]) -> String {
    if facts.forwarding().has_chart {
        let command = override_command(zone, servers);
        return command.replacen("override set", "override set --cluster", 1);
    }
    // NodeLocal DNSCache's manifest gives unloop no override, and its own template goes around CoreDNS.
    if facts.state.as_ref().is_ok_and(StateDir::is_daemon_in_pod) {
        let change = match zone {
            Some(zone) => format!("stubDomains: add {zone}, with {}", words(servers)),
            None => format!("upstreamNameservers: a JSON list of {}", words(servers)),
        };
        let kubectl = kubectl(facts, SYSTEM_NAMESPACE);
        return format!("{kubectl} edit configmap kube-dns{}", comment(&change));
    }
    if let Some(current) = &facts.forwarding().pod_override {
        let is_empty = current.as_ref().is_ok_and(|it| *it == Override::default());
        return set_in_pods(facts, is_empty, zone, servers);
    }
    let edit = override_command(zone, servers);
    if is_override_used(facts) {
        return edit;
    }
    if let Upstreams::Named { config_map, .. } = &facts.forwarding().upstreams
        && zone.is_none()
        && facts.site.node().is_ok_and(|node| node.distribution != Distribution::K3s)
    {
        // CoreDNS would go around unloop. k3s undoes such an edit at the restart below.
        let edit =
            format!("{} edit configmap {}", kubectl(facts, SYSTEM_NAMESPACE), quoted(config_map));
        let change = comment(&format!("forward . {}", words(servers)));
        return format!("{edit} && {}{change}", recreate_dns_pods(facts));
    }
    let install = install_command(facts, "");
    // With no working server to start from, `install` itself must be given one.
    if zone.is_none() && servers.is_empty() && !facts.is_unloop_installed() {
        return format!("{install} --upstream {PLACEHOLDER}{}", restart_cluster(facts));
    }
    let upstreams = upstreams_if_needed(facts, if zone.is_none() { servers } else { &[] });
    format!("{install}{upstreams} && {edit}{}", restart_cluster(facts))
}

fn set_in_pods(facts: &Facts, is_empty: bool, zone: Option<&str>, servers: &[String]) -> String {
    let start = zone.map_or("nameserver".to_owned(), |zone| format!("forward {zone}"));
    let servers = if servers.is_empty() { PLACEHOLDER.to_owned() } else { servers.join(" ") };
    let (kubectl, line) = (kubectl(facts, SYSTEM_NAMESPACE), format!("{start} {servers}"));
    if !is_empty {
        return format!("{kubectl} edit configmap {POD_OVERRIDE}{}", comment(&line));
    }
    format!(
        "{kubectl} create configmap {POD_OVERRIDE} --from-literal={} --dry-run=client -o yaml | \
         {kubectl} apply -f -{}",
        quoted(format!("{OVERRIDE_KEY}={line}")),
        comment("it reaches the pods within a minute or so")
    )
}

/// Whether the host's override decides where the queries in question go.
fn is_override_used(facts: &Facts) -> bool {
    if facts.site.distribution.is_none() {
        return facts.is_unloop_installed() || facts.daemon().is_ok();
    }
    let is_wired = |servers: &[Nameserver]| facts.names_only_unloop(servers);
    matches!(facts.inherited(), Ok(Some(file)) if is_wired(file.kept()))
        || matches!(&facts.forwarding().upstreams, Upstreams::Named { servers, .. } if is_wired(servers))
}

fn install_command(facts: &Facts, flags: &str) -> String {
    let target = facts.site.distribution.and_then(InstallTarget::for_distribution);
    // A host whose own nameserver is captured by its cluster cannot pull the image of CoreDNS.
    let servers = facts.host_servers().unwrap_or_default();
    let is_captured = servers.first().is_some_and(|server| facts.is_in_cluster(server.ip()));
    let takes_over = (target.is_none() || is_captured) && !flags.contains("--take-over");
    format!(
        "sudo unloop install {}{}{flags}",
        target.unwrap_or(InstallTarget::Systemd),
        if takes_over { " --take-over" } else { "" }
    )
}

/// `install` fails without `--upstream` if none of the host's nameservers is usable.
fn upstreams_if_needed(facts: &Facts, wanted: &[String]) -> String {
    let mut found = facts.chosen_resolvers().map_or(Vec::new(), |file| file.nameservers);
    if found.iter().any(|server| is_resolved_stub(server.ip())) {
        found.extend(facts.host_servers().unwrap_or_default());
    }
    if found.is_empty() {
        found = facts.host_servers().unwrap_or_default();
    }
    // An earlier install has stored its upstreams, unless it took ones that the cluster captures.
    let has_stored =
        facts.is_unloop_installed() && !found.iter().any(|it| facts.is_in_cluster(it.ip()));
    if has_stored || found.iter().any(|server| !server.is_local() && is_usable(facts, server)) {
        return String::new();
    }
    let working =
        facts.working_upstreams(".").filter_map(|row| Nameserver::plain(&row.address, ""));
    let mut servers = wanted.to_vec();
    if servers.is_empty() {
        servers.extend(working.filter(|it| is_usable(facts, it)).map(|it| it.address()));
    }
    if servers.is_empty() {
        servers.push(PLACEHOLDER.to_owned());
    }
    servers.iter().map(|server| format!(" --upstream {}", quoted(server))).collect()
}

/// What `install` leaves to the operator, each step after `&&`.
fn restart_cluster(facts: &Facts) -> String {
    let steps = |node| format!(" && {} && {}", restart(node), recreate_dns_pods(facts));
    facts.site.node().map(steps).unwrap_or_default()
}

/// Servers as the arguments of a command, or a placeholder if there are none.
pub fn words(servers: impl IntoIterator<Item = impl Display>) -> String {
    let words: Vec<_> = servers.into_iter().map(quoted).collect();
    if words.is_empty() { PLACEHOLDER.to_owned() } else { words.join(" ") }
}
