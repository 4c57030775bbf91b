//! Queries from a pod's network do not get through, or their replies do not come back.

use std::net::IpAddr;

use crate::ops::discovery::objects::{DNS_LABEL, SYSTEM_NAMESPACE};
use crate::ops::discovery::{Fact, RunningPod, listed};
use crate::ops::doctor::queries::{DnsClient, Protocol};
use crate::ops::doctor::{Facts, Nameserver, Notes, Outcome, Severity, fixes};
use crate::ops::host::Distribution::{K3s, Kubeadm, MicroK8s, Rke2};
use crate::ops::host::{Node, uplink_networks};
use crate::ops::install::paths::COREFILE;

/// Without it, a reply from a pod on the same bridge is not given the Service's address again.
const BRIDGE_SETTING: &str = "net.bridge.bridge-nf-call-iptables";
/// How many of cluster DNS's endpoints are asked.
const MAX_ENDPOINTS: usize = 16;

type PodClient<'a> = (&'a RunningPod, DnsClient);

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let node = facts.site.node()?;
    let outcome = check_upstreams(facts, node, notes);
    notes.if_known(outcome);
    check_cluster_dns(facts, node, notes)
}

/// The way from CoreDNS to the upstreams that the host can reach.
fn check_upstreams(facts: &Facts, node: &Node, notes: &mut Notes) -> Fact<()> {
    let (host, clients) = (facts.dns_client()?, facts.pod_clients(RunningPod::is_cluster_dns)?);
    let mut servers = facts.upstreams()?;
    // These have checks of their own.
    servers.retain(|server| !server.is_local() && Some(true) != is_service_address(facts, server));
    for protocol in [Protocol::Udp, Protocol::Tcp] {
        let at_host = host.health_check(&servers, protocol);
        let (mut working, mut failing) = (Vec::new(), Vec::new());
        for (server, at_host) in servers.into_iter().zip(at_host).filter(|(_, it)| it.is_reply()) {
            let is_fine =
                |it: &Outcome| it.is_reply() && (!it.is_refusal() || at_host.is_refusal());
            match failure(&clients, &server, protocol, is_fine) {
                Some(outcome) => failing.push((server, outcome)),
                None => working.push(server),
            }
        }
        for (server, outcome) in failing {
            let pod = clients[0].0;
            let is_fatal = working.is_empty() && protocol == Protocol::Udp && pod.is_cluster_dns();
            let message = format!(
                "the nameserver {server} answers this host, but to pod {pod}{} it {outcome}",
                over(protocol)
            );
            let fix = match facts.is_unloop(server.ip()) {
                true => admit_pods(facts, node, &clients[0].1, server.ip(), protocol, &outcome),
                // unloop asks from the host's network.
                false
                    if facts.forwarding().inherits()
                        && facts.forwarding().pod_override.is_none() =>
                {
                    fixes::install(facts)
                }
                false => fixes::set_upstreams(facts, working.iter().map(Nameserver::address)),
            };
            notes.add(if is_fatal { Severity::Error } else { Severity::Warning }, message, fix);
        }
        servers = working;
    }
    Ok(())
}

fn is_service_address(facts: &Facts, server: &Nameserver) -> Option<bool> {
    Some(facts.site.service_ranges().ok()?.iter().any(|range| range.net.contains(&server.ip())))
}

/// What the first pod got, if none of them got a fine reply.
fn failure(
    clients: &[PodClient<'_>],
    server: &Nameserver,
    protocol: Protocol,
    is_fine: impl Fn(&Outcome) -> bool,
) -> Option<Outcome> {
    let mut first = None;
    for outcome in clients.iter().flat_map(|(_, it)| it.health_check([server], protocol)) {
        if is_fine(&outcome) {
            return None;
        }
        first.get_or_insert(outcome);
    }
    first
}

fn over(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Udp => "",
        Protocol::Tcp => " over TCP, which large answers need,",
    }
}

/// The command that lets pods reach unloop.
fn admit_pods(
    facts: &Facts,
    node: &Node,
    pod: &DnsClient,
    ours: IpAddr,
    protocol: Protocol,
    got: &Outcome,
) -> String {
    if got.is_refusal() {
        let edit = fixes::edit(COREFILE.as_ref(), "add the pod range to each `allow net`");
        return fixes::then(&edit, "sudo systemctl reload unloop");
    }
    // If the node's own address says that the port is closed, packets do pass there, both ways.
    let passes = |ip: &IpAddr| {
        let server = Nameserver::at((*ip, 53).into(), "this node");
        pod.health_check([&server], protocol) == [Outcome::PortClosed]
    };
    let mut others =
        node_addresses(facts, node).into_iter().filter(|ip| ip.is_ipv4() == ours.is_ipv4());
    if let Some(address) = others.find(|ip| *ip != ours).filter(passes) {
        return fixes::install_with(facts, &format!(" --listen {address}"));
    }
    let program = if ours.is_ipv4() { "iptables" } else { "ip6tables" };
    format!(
        "for p in udp tcp; do sudo {program} -I INPUT -d {ours} -p $p --dport 53 -j ACCEPT && sudo \
         {program} -I OUTPUT -s {ours} -p $p --sport 53 -j ACCEPT; done{}",
        fixes::comment("until the next boot: add the same to the firewall, or to a NetworkPolicy")
    )
}

fn node_addresses(facts: &Facts, node: &Node) -> Vec<IpAddr> {
    if let Some(addresses) = &node.addresses {
        return addresses.value.clone();
    }
    let uplinks = uplink_networks(&facts.site.root).unwrap_or_default();
    let own = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let own = own.filter(|it| !it.is_link_local()).map(|it| it.ip());
    own.filter(|ip| uplinks.iter().any(|(net, _)| net.contains(ip))).collect()
}

/// The way from ordinary pods to cluster DNS, and to each of its endpoints.
fn check_cluster_dns(facts: &Facts, node: &Node, notes: &mut Notes) -> Fact<()> {
    let servers = facts.cluster_dns()?;
    let clients = facts.pod_clients(|pod| !pod.is_cluster_dns())?;
    // Cluster DNS answers for its own domain whatever its upstreams do.
    let name = super::cluster_dns_fails::api_server_name(facts)?;
    let silent = |client: &DnsClient, servers: &[Nameserver]| {
        let outcomes = client.resolve(servers.iter().map(|server| (server, &name)));
        let both = servers.iter().cloned().zip(outcomes);
        Vec::from_iter(both.filter(|(_, outcome)| !outcome.is_reply()))
    };
    // What no pod reaches.
    let unreached = |servers: Vec<Nameserver>| {
        let mut left = silent(&clients[0].1, &servers);
        for (_, client) in &clients[1..] {
            left = silent(client, &Vec::from_iter(left.into_iter().map(|(server, _)| server)));
        }
        left
    };
    let endpoints = notes.if_known(endpoints(facts, &servers));
    if matches!(&endpoints, Some(Some(endpoints)) if endpoints.is_empty()) {
        // `dns-no-endpoints` says why.
        return Ok(());
    }
    let pods = listed(clients.iter().map(|(pod, _)| pod));
    let said = |left: &[(Nameserver, Outcome)]| {
        listed(left.iter().map(|(server, outcome)| format!("{server} {outcome}")))
    };
    let kubectl = fixes::kubectl(facts, SYSTEM_NAMESPACE);
    let lost = unreached(endpoints.flatten().unwrap_or_default());
    if !lost.is_empty() {
        let message = format!("from {pods}, cluster DNS's endpoint {}", said(&lost));
        // A closed port means that the way is open, and that the server has exited.
        let fix = if lost.iter().all(|(_, outcome)| *outcome == Outcome::PortClosed) {
            format!("{kubectl} logs -l {}={}", DNS_LABEL.0, DNS_LABEL.1)
        } else {
            let look = "look for a policy, a firewall or a broken tunnel between the nodes";
            format!("{kubectl} get networkpolicies,pods -A -o wide{}", fixes::comment(look))
        };
        notes.add(Severity::Error, message, fix);
        return Ok(());
    }
    let lost = unreached(servers);
    if lost.is_empty() {
        return Ok(());
    }
    let mut message = format!("from {pods}, cluster DNS at {}", said(&lost));
    let setting = format!("/proc/sys/{}", BRIDGE_SETTING.replace('.', "/"));
    let is_set =
        facts.site.root.read_text(setting).ok().flatten().is_some_and(|it| it.trim() == "1");
    let fix = if !is_set && silent(facts.dns_client()?, &[lost[0].0.clone()]).is_empty() {
        message += &format!(". It answers this host, and {BRIDGE_SETTING} is not 1");
        format!(
            "{{ test -d /proc/sys/net/bridge || sudo modprobe br_netfilter; }} && sudo sysctl -w \
             {BRIDGE_SETTING}=1{}",
            fixes::comment("to keep it, add both to /etc/modules-load.d and /etc/sysctl.d")
        )
    } else {
        message += ". kube-proxy may not be running here, or a firewall may drop the packets";
        match node.distribution {
            Kubeadm => format!("{kubectl} delete pods -l k8s-app=kube-proxy"),
            K3s | Rke2 | MicroK8s => fixes::restart(node),
        }
    };
    notes.add(Severity::Error, message, fix);
    Ok(())
}

/// The ready endpoints behind cluster DNS. `None` if it is no Service, as a node-local cache.
pub(super) fn endpoints(facts: &Facts, servers: &[Nameserver]) -> Fact<Option<Vec<Nameserver>>> {
    if is_service_address(facts, &servers[0]) != Some(true) {
        return Ok(None);
    }
    let cluster = facts.site.cluster()?;
    let Some(service) = cluster.holder(servers[0].ip())? else { return Ok(Some(Vec::new())) };
    let found = cluster.udp_endpoints(service)?.into_iter();
    let found = found.filter(|address| address.is_ipv4() == servers[0].ip().is_ipv4());
    let server = |address| Nameserver::at(address, format!("Service {}", service.metadata));
    Ok(Some(found.take(MAX_ENDPOINTS).map(server).collect()))
}
