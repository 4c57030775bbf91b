//! The inputs of the checks. An input that is unavailable carries the reason.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;

use super::queries::DnsClient;
use super::report::Examined;
use super::resolvers::ResolvFile;
use crate::dns::wire::Name;
use crate::ops::addresses::plan::parse_range;
use crate::ops::discovery::{Cluster, Fact, Kubeconfig, Site, Unavailable};
use crate::ops::host::{ETC_RESOLV_CONF, Inherited, Role, Root};
use crate::ops::install::paths;
use crate::server::control::ask_status;
use crate::server::status::Status;
use crate::support::state_dir::StateDir;

#[derive(clap::Args)]
pub struct Options {
    /// The cluster [default: kubectl's, or else the one that the host's distribution keeps]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The cluster that this one runs inside, whose ranges must not overlap its own
    #[arg(long, value_name = "FILE")]
    parent_kubeconfig: Option<PathBuf>,
    /// A range of the cluster that this one runs inside
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_range)]
    parent_cidr: Vec<IpNet>,
    /// A name that fails to resolve
    #[arg(long)]
    name: Option<Name>,
    /// Send no DNS queries
    #[arg(long)]
    offline: bool,
}

pub(super) struct Facts {
    pub site: Site,
    /// The cluster that this one runs inside, if one was named.
    pub parent: Option<Fact<Cluster>>,
    pub parent_cidrs: Vec<IpNet>,
    pub state: Fact<StateDir>,
    name: Option<Name>,
    daemon: Fact<Status>,
    dns_client: Fact<DnsClient>,
}

impl Facts {
    pub fn gather(root: Root, state: anyhow::Result<StateDir>, options: Options) -> Self {
        let state = state.map_err(Unavailable::from);
        let daemon = state.clone().and_then(|state| {
            let absent = || format!("no unloop daemon is running on {}", state.path().display());
            ask_status(&state)?.ok_or_else(|| Unavailable::new(absent()))
        });
        let dns_client = if options.offline {
            Err(Unavailable::new("--offline sends no DNS queries"))
        } else {
            DnsClient::new()
        };
        Self {
            site: Site::survey(root, options.kubeconfig.as_deref()),
            parent: options.parent_kubeconfig.map(Kubeconfig::File).map(Cluster::connect),
            parent_cidrs: options.parent_cidr,
            name: options.name,
            state,
            daemon,
            dns_client,
        }
    }

    pub fn examined(&self) -> Examined {
        let or_reason = |text: Fact<String>| text.unwrap_or_else(|reason| reason.to_string());
        let host = self.site.node().map(|node| {
            let role = if node.role == Role::Server { "server" } else { "agent" };
            format!("{} {role}", node.distribution)
        });
        let cluster = self.site.cluster().map(|Cluster { api, kubeconfig, version, .. }| {
            format!("Kubernetes {version} at {}, from {kubeconfig}", api.server())
        });
        let daemon = self.daemon().map(|it| format!("unloop {}, process {}", it.version, it.pid));
        Examined { host: or_reason(host), cluster: or_reason(cluster), daemon: or_reason(daemon) }
    }

    pub fn name(&self) -> Fact<&Name> {
        self.name.as_ref().ok_or_else(|| Unavailable::new("no --name was given"))
    }

    pub fn daemon(&self) -> Fact<&Status> {
        Ok(self.daemon.as_ref()?)
    }

    pub fn dns_client(&self) -> Fact<&DnsClient> {
        Ok(self.dns_client.as_ref()?)
    }

    /// The resolv.conf that the kubelet gives to CoreDNS, or would give if this were a node.
    /// It is `None` where k3s or RKE2 would write its own.
    pub fn inherited(&self) -> Fact<Option<ResolvFile>> {
        if self.site.distribution.is_none() {
            return self.host_resolv_conf().map(Some);
        }
        match self.site.node()?.inherited(&self.site.root)? {
            Inherited::PublicFallback(_) => Ok(None),
            Inherited::File(file) if file.value.as_os_str().is_empty() => Err(Unavailable::new(
                format!("the kubelet's resolv-conf is empty ({})", file.origin),
            )),
            Inherited::File(file) => ResolvFile::read(&self.site.root, &file.value).map(Some),
        }
    }

    /// The inherited file, or else the host's own, so that k3s's fallback 8.8.8.8 is never queried.
    pub fn chosen_resolvers(&self) -> Fact<ResolvFile> {
        self.inherited()?.map_or_else(|| self.host_resolv_conf(), Ok)
    }

    pub fn host_resolv_conf(&self) -> Fact<ResolvFile> {
        ResolvFile::read(&self.site.root, ETC_RESOLV_CONF.as_ref())
    }

    pub fn is_unloop_installed(&self) -> bool {
        [paths::UNIT, paths::KUBELET_RESOLV_CONF].iter().any(|file| self.site.root.exists(file))
    }

    /// Whether unloop listens on `address`, going by the installed files or the running daemon.
    pub fn is_unloop(&self, address: IpAddr) -> bool {
        let installed = ResolvFile::read(&self.site.root, paths::KUBELET_RESOLV_CONF.as_ref());
        let listeners = self.daemon.iter().flat_map(|status| &status.listeners);
        let mut sockets =
            listeners.filter_map(|url| url.strip_prefix("dns://")?.parse::<SocketAddr>().ok());
        (address == paths::NODE_ADDRESS && self.is_unloop_installed())
            || installed.is_ok_and(|file| file.nameservers.iter().any(|it| it.ip() == address))
            || sockets.any(|socket| socket == SocketAddr::new(address, 53))
    }
}
