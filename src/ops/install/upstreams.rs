//! Where the installed Corefile forwards to.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{bail, ensure};

use super::PlanBuilder;
use super::corefile::{ClusterZone, join};
use super::original_resolv_conf::{ManagedBy, OriginalResolvConf, check_upstream};
use super::resolved::{self, Position};
use super::tenant::{self, ClusterNames};
use crate::dns::wire::Name;
use crate::ops::host::Node;
use crate::support::state_dir::SYSTEM_DIR;
use crate::upstream::sources::override_file::Override;

/// Where names went before unloop.
pub(super) struct Former<'a> {
    pub host: &'a OriginalResolvConf,
    /// What the kubelet gave to pods, which is often the host's file.
    pub inherited: &'a OriginalResolvConf,
    /// The file that a DHCP client's hook writes in place of the host's.
    pub lease_file: Option<&'a str>,
    /// `None` unless systemd-resolved is being taken over from.
    pub resolved: Option<Position>,
}

impl Former<'_> {
    /// The arguments of `forward .`.
    pub fn upstreams(
        &self,
        builder: &mut PlanBuilder,
        zone: Option<&ClusterZone>,
    ) -> anyhow::Result<Vec<String>> {
        let ip = builder.manifest.listener.ip;
        let cluster_dns = zone.map_or(&[][..], |zone| &zone.servers);
        ensure!(
            !cluster_dns.contains(&ip),
            "unloop cannot listen on {ip}, the cluster's DNS address"
        );
        // The cluster's CoreDNS is about to forward to unloop.
        let looping = if builder.manifest.kubelet_unit.is_some() { cluster_dns } else { &[] };
        let given = builder.manifest.options.upstreams.clone();
        if !given.is_empty() {
            given.iter().try_for_each(|upstream| check_upstream(builder, upstream, looping))?;
            return Ok(given);
        }
        self.check_loses_no_local_resolver(builder)?;
        match self.servers_of(self.inherited, builder, looping) {
            // Servers that loop will do while an override outranks them.
            Err(_) if has_override(builder) => self.servers_of(self.inherited, builder, &[]),
            found => found,
        }
    }

    /// The block for the cluster's domain, if it needs one, and the parent cluster's servers.
    pub fn cluster_block(
        &self,
        builder: &mut PlanBuilder,
        zone: ClusterZone,
        node: Option<&Node>,
    ) -> anyhow::Result<Option<(ClusterZone, Vec<String>)>> {
        let (domain, servers) = (&zone.domain, join(&zone.servers));
        // The host's queries may have to be encrypted.
        let may_probe = builder.plan.dest.is_live && self.resolved != Some(Position::Behind);
        let names = match node.filter(|_| builder.manifest.options.take_over) {
            Some(node) => tenant::cluster_names(builder, self.host, node, &zone, may_probe),
            None => ClusterNames::Own,
        };
        match names {
            ClusterNames::Own => {
                builder.note(format!("Names in {domain} go to the cluster's DNS at {servers}."));
                Ok(Some((zone, Vec::new())))
            }
            ClusterNames::ParentFirst => {
                let parent = self.servers_of(self.host, builder, &zone.servers)?;
                builder.note(format!(
                    "This host runs inside another cluster. Names in {domain} still go to that \
                     one's DNS, and those that it lacks to this cluster's, at {servers}."
                ));
                Ok(Some((zone, parent)))
            }
            ClusterNames::WithOthers => {
                builder.warn(format!(
                    "this host runs inside another cluster, whose DNS address this cluster's \
                     Services hide, so names in {domain} go to the upstreams; to reach the \
                     parent's: unloop override set --zone {domain} \
                     'k8s://kube-system/kube-dns?kubeconfig=PATH'"
                ));
                Ok(None)
            }
        }
    }

    fn servers_of(
        &self,
        file: &OriginalResolvConf,
        builder: &mut PlanBuilder,
        looping: &[IpAddr],
    ) -> anyhow::Result<Vec<String>> {
        let is_replaced = builder.manifest.options.take_over && file.is_host_file();
        match (&file.managed_by, file.local_resolver()) {
            (ManagedBy::Resolved, _) if self.resolved == Some(Position::Behind) => {
                return Ok(vec![resolved::STUB.to_owned()]);
            }
            // NetworkManager's dnsmasq knows each VPN's domains, and never reads resolv.conf.
            (ManagedBy::NetworkManager, Some(ip))
                if is_replaced && ip != builder.manifest.listener.ip =>
            {
                return Ok(vec![ip.to_string()]);
            }
            _ => {}
        }
        let own = builder.earlier.iter().chain([&builder.manifest]).map(|it| it.listener.ip);
        let looping: Vec<_> = own.chain(looping.iter().copied()).collect();
        file.upstreams(builder, &looping, self.lease_file.filter(|_| file.is_host_file()))
    }

    /// It may route, filter, encrypt or validate, and nothing here can tell.
    fn check_loses_no_local_resolver(&self, builder: &PlanBuilder) -> anyhow::Result<()> {
        let was_taken_over = builder.earlier.as_ref().is_some_and(|it| it.options.take_over);
        let is_new = builder.manifest.options.take_over && !was_taken_over;
        let is_known =
            matches!(self.host.managed_by, ManagedBy::Resolved | ManagedBy::NetworkManager);
        if let Some(ip) = self.host.local_resolver().filter(|_| is_new && !is_known)
            && builder.earlier.as_ref().is_none_or(|earlier| earlier.listener.ip != ip)
        {
            bail!(
                "this host asks a resolver of its own at {ip}, which a take-over would bypass: \
                 keep it with --upstream {ip}, unless it reads /etc/resolv.conf, or name other \
                 servers with --upstream"
            );
        }
        Ok(())
    }
}

/// Whether the override names upstreams for every name.
fn has_override(builder: &PlanBuilder) -> bool {
    let path = Path::new(SYSTEM_DIR).join("upstreams.conf");
    let bytes = builder.root.read(&path).ok().flatten().unwrap_or_default();
    Override::parse(&path, &bytes).is_ok_and(|it| it.zones.contains_key(&Name::root()))
}
