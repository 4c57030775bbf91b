//! The address that the service listens on.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::manifest::{FileVersions, Manifest};
use super::original_resolv_conf::OriginalResolvConf;
use super::plan::Command;
use super::{Destination, Options, paths};
use crate::dns::lookup::is_resolved_stub;
use crate::ops::host::{Node, default_routes, is_link_local};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ListenAddress {
    pub ip: IpAddr,
    pub provider: Provider,
}

/// What assigns the listen address to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Provider {
    /// A loopback address is always there.
    Kernel,
    /// The unit adds it to `lo`.
    Unit,
    /// An interface has it once the network is up.
    Network,
    /// Unknown under `--root`, so the unit adds the address unless an interface has it.
    NetworkOrUnit,
}

impl ListenAddress {
    /// `node` is given if its pods will query unloop.
    pub fn choose(
        dest: &Destination,
        options: &Options,
        node: Option<&Node>,
        earlier: Option<&Manifest>,
    ) -> anyhow::Result<Self> {
        let usual = || {
            anyhow::Ok(match node {
                Some(node) if pods_lack_ipv4(node, options, earlier) => {
                    paths::NODE_IPV6_ADDRESS.into()
                }
                Some(_) => paths::NODE_ADDRESS.into(),
                // Containers inherit the host's resolv.conf, whenever their runtime is installed.
                None if options.take_over && !must_stay_on_loopback(dest, earlier)? => {
                    paths::NODE_ADDRESS.into()
                }
                None => Ipv4Addr::LOCALHOST.into(),
            })
        };
        let ip = options.listen.map_or_else(usual, |ip| Ok(ip.to_canonical()))?;
        check(ip)?;
        ensure!(
            default_routes(&dest.root).iter().all(|route| route.gateway != Some(ip)),
            "--listen {ip} is this host's router; did you mean --upstream?"
        );
        if let Some(node) = node {
            check_for_pods(ip, node)?;
        }
        let provider = if ip.is_loopback() {
            Provider::Kernel
        } else if dest.is_live {
            if is_on_an_interface(ip)? { Provider::Network } else { Provider::Unit }
        } else if is_link_local(ip) || ip == paths::NODE_IPV6_ADDRESS {
            Provider::Unit
        } else {
            Provider::NetworkOrUnit
        };
        Ok(Self { ip, provider })
    }

    /// Adding a nameserver's address to this host would cut the host off from that server.
    pub fn check_hides_none_of(self, files: [&OriginalResolvConf; 2]) -> anyhow::Result<()> {
        let is_foreign = self.may_be_added() && !is_node_address(self.ip);
        ensure!(
            !(is_foreign && files.iter().any(|file| file.has_nameserver(self.ip))),
            "--listen {} is one of this host's nameservers; did you mean --upstream?",
            self.ip
        );
        Ok(())
    }

    /// The flags keep the kernel from using the address as the source of other packets.
    pub fn add_command(self) -> Command {
        let flags = if self.ip.is_ipv4() { "scope host" } else { "nodad preferred_lft 0" };
        Command(format!("ip address replace {} dev lo {flags}", IpNet::from(self.ip)))
    }

    /// `None` if the unit never adds the address.
    pub fn remove_command(self) -> Option<Command> {
        // Unlike `delete`, `flush` succeeds if the address is gone already.
        let command = Command(format!("ip address flush dev lo to {}", IpNet::from(self.ip)));
        self.may_be_added().then_some(command)
    }

    fn may_be_added(self) -> bool {
        matches!(self.provider, Provider::Unit | Provider::NetworkOrUnit)
    }
}

fn is_node_address(ip: IpAddr) -> bool {
    ip == paths::NODE_ADDRESS || ip == paths::NODE_IPV6_ADDRESS
}

/// An edited Corefile stays as it is in an upgrade, and so must the address that it binds.
fn must_stay_on_loopback(dest: &Destination, earlier: Option<&Manifest>) -> anyhow::Result<bool> {
    let on_loopback = earlier.filter(|it| it.options.take_over && it.listener.ip.is_loopback());
    Ok(on_loopback.is_some()
        && FileVersions::new(&dest.root, earlier, paths::COREFILE.as_ref())?.has_edit)
}

/// An address from each of the cluster's ranges, if the node's files give any.
fn configured_ranges(node: &Node) -> Option<Vec<IpAddr>> {
    let mut ranges = [&node.pod_cidrs, &node.service_cidrs].into_iter();
    Some(ranges.find(|it| it.origin.file().is_some())?.value.iter().map(IpNet::addr).collect())
}

/// Goes by the best evidence there is. An agent's files have the DNS address, but no ranges.
fn pods_lack_ipv4(node: &Node, options: &Options, earlier: Option<&Manifest>) -> bool {
    let dns = &node.cluster_dns;
    let chosen = earlier.map(|it| it.listener.ip).filter(|ip| *ip == paths::NODE_IPV6_ADDRESS);
    let addresses = configured_ranges(node)
        .or_else(|| Some(vec![options.cluster_dns?]))
        .or_else(|| dns.origin.file().map(|_| dns.value.clone()))
        .or_else(|| Some(vec![chosen?]));
    addresses.as_ref().unwrap_or(&dns.value).iter().all(IpAddr::is_ipv6)
}

fn check(ip: IpAddr) -> anyhow::Result<()> {
    if ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST {
        bail!("--listen {ip} cannot go in a resolv.conf: give one unicast address");
    }
    ensure!(
        !(ip.is_ipv6() && is_link_local(ip)),
        "--listen {ip} is reachable on one link only: give an address from fd00::/8"
    );
    ensure!(!is_resolved_stub(ip), "--listen {ip} is systemd-resolved's address");
    Ok(())
}

fn check_for_pods(ip: IpAddr, node: &Node) -> anyhow::Result<()> {
    ensure!(
        !ip.is_loopback(),
        "pods on this {} node cannot reach {ip}, which in a pod is the pod itself: use --listen {}",
        node.distribution,
        paths::NODE_ADDRESS
    );
    if configured_ranges(node).is_some_and(|all| all.iter().all(|it| it.is_ipv4() != ip.is_ipv4()))
    {
        let (family, usual): (_, IpAddr) = match ip {
            IpAddr::V4(_) => ("IPv4", paths::NODE_IPV6_ADDRESS.into()),
            IpAddr::V6(_) => ("IPv6", paths::NODE_ADDRESS.into()),
        };
        bail!("this cluster's pods have no {family}, and cannot reach {ip}: use --listen {usual}");
    }
    for (kind, ranges) in [("Service", &node.service_cidrs), ("pod", &node.pod_cidrs)] {
        let mut ranges = ranges.known().into_iter().flat_map(|setting| &setting.value);
        if let Some(range) = ranges.find(|range| range.contains(&ip)) {
            bail!("--listen {ip} is in the cluster's {kind} range, {range}: give one outside it");
        }
    }
    Ok(())
}

fn is_on_an_interface(ip: IpAddr) -> anyhow::Result<bool> {
    Ok(if_addrs::get_if_addrs()?.iter().any(|found| found.ip() == ip && found.name != "lo"))
}
