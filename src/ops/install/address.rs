//! The address that the service listens on.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::original_resolv_conf::OriginalResolvConf;
use super::plan::Command;
use super::{Destination, paths};
use crate::dns::lookup::is_resolved_stub;
use crate::ops::host::{Node, is_link_local};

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
        asked: Option<IpAddr>,
        node: Option<&Node>,
    ) -> anyhow::Result<Self> {
        let usual = if node.is_some() { paths::NODE_ADDRESS } else { Ipv4Addr::LOCALHOST };
        let ip = asked.map_or(usual.into(), |ip| ip.to_canonical());
        check(ip)?;
        if let Some(node) = node {
            check_for_pods(ip, node)?;
        }
        let provider = if ip.is_loopback() {
            Provider::Kernel
        } else if dest.is_live {
            if is_on_an_interface(ip)? { Provider::Network } else { Provider::Unit }
        } else if is_link_local(ip) {
            Provider::Unit
        } else {
            Provider::NetworkOrUnit
        };
        Ok(Self { ip, provider })
    }

    /// Adding a nameserver's address to this host would cut the host off from that server.
    pub fn check_hides_none_of(self, files: [&OriginalResolvConf; 2]) -> anyhow::Result<()> {
        let is_foreign = self.may_be_added() && self.ip != paths::NODE_ADDRESS;
        ensure!(
            !(is_foreign && files.iter().any(|file| file.has_nameserver(self.ip))),
            "--listen {} is one of this host's nameservers; did you mean --upstream?",
            self.ip
        );
        Ok(())
    }

    /// `scope host` keeps the kernel from using the address as the source of other packets.
    pub fn add_command(self) -> Command {
        Command(format!("ip address replace {} dev lo scope host", IpNet::from(self.ip)))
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
