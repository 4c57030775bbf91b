//! The inputs of the checks. An input that is unavailable carries the reason.

use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;

use super::forwarding::{Forwarding, Upstreams};
use super::queries::DnsClient;
use super::report::Examined;
use super::resolvers::{Nameserver, ResolvFile};
use crate::dns::lookup::is_resolved_stub;
use crate::dns::wire::Name;
use crate::ops::addresses::plan::parse_range;
use crate::ops::discovery::{
    Cluster, Fact, Input, Kubeconfig, Range, RunningPod, Site, Unavailable, running_pods,
};
use crate::ops::host::{ETC_RESOLV_CONF, Inherited, RESOLVED_RESOLV_CONF, Role, Root};
use crate::ops::install::paths;
use crate::server::control::ask_status;
use crate::server::status::{State, Status, UpstreamRow};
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
    pods: OnceCell<Fact<Vec<RunningPod>>>,
    forwarding: OnceCell<Forwarding>,
    own_ranges: OnceCell<Vec<Range>>,
}

impl Facts {
    pub fn gather(root: Root, state: anyhow::Result<StateDir>, options: Options) -> Self {
        let unreadable = |error| Unavailable::unreadable(Input::Daemon, format_args!("{error:#}"));
        let state = state.map_err(unreadable);
        let daemon = state.clone().and_then(|state| {
            let absent = || format!("no unloop daemon is running on {}", state.path().display());
            ask_status(&state).map_err(unreadable)?.ok_or_else(|| Unavailable::new(absent()))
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
            pods: OnceCell::new(),
            forwarding: OnceCell::new(),
            own_ranges: OnceCell::new(),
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

    /// `--name`, unless cluster DNS answers it without its upstreams.
    pub fn outside_name(&self) -> Option<&Name> {
        let domain = self.site.cluster_domain().parse::<Name>().ok()?;
        self.name.as_ref().filter(|name| !name.as_ref().is_within(domain.as_ref()))
    }

    /// The daemon's upstreams for a zone that neither loop, nor are down, nor fail nearly every query.
    pub fn working_upstreams(&self, zone: &str) -> impl Iterator<Item = &UpstreamRow> {
        let rows = self.daemon.iter().flat_map(|status| &status.upstreams);
        rows.filter(move |it| {
            it.zone == zone && it.state == State::Healthy && it.failing_with.is_none()
        })
    }

    pub fn dns_client(&self) -> Fact<&DnsClient> {
        Ok(self.dns_client.as_ref()?)
    }

    pub fn pods(&self) -> Fact<&[RunningPod]> {
        Ok(self.pods.get_or_init(|| running_pods(&self.site.root)).as_ref()?)
    }

    /// Clients in the networks of a few pods, so that one pod's NetworkPolicy does not decide.
    /// They are pods that are `preferred`, if there are any.
    pub fn pod_clients(
        &self,
        preferred: impl Fn(&RunningPod) -> bool,
    ) -> Fact<Vec<(&RunningPod, DnsClient)>> {
        self.dns_client()?;
        let mut pods = Vec::from_iter(self.pods()?.iter().filter(|pod| pod.network.is_some()));
        if pods.iter().any(|pod| preferred(pod)) {
            pods.retain(|pod| preferred(pod));
        }
        if pods.is_empty() {
            return Err(Unavailable::new("no pod with a network of its own runs on this host"));
        }
        pods.into_iter().take(3).map(|pod| Ok((pod, DnsClient::in_pod(pod)?))).collect()
    }

    pub fn forwarding(&self) -> &Forwarding {
        self.forwarding
            .get_or_init(|| self.site.cluster().map(Forwarding::read).unwrap_or_default())
    }

    /// The servers that cluster DNS sends outside names to. On a host that is no node, the host's.
    pub fn upstreams(&self) -> Fact<Vec<Nameserver>> {
        match &self.forwarding().upstreams {
            Upstreams::Named { servers, .. } if self.site.distribution.is_some() => {
                Ok(servers.clone())
            }
            _ => Ok(self.chosen_resolvers()?.kept().to_vec()),
        }
    }

    /// The servers to ask, to see what pods get for an outside name.
    pub fn outside_resolvers(&self) -> Fact<Vec<Nameserver>> {
        let forwarding = self.forwarding();
        // An override in the pods may route each zone differently.
        if forwarding.pod_override.is_some() && self.site.distribution.is_some() {
            return self.cluster_dns();
        }
        let servers = self.upstreams()?;
        if servers.is_empty() && !forwarding.inherits() { self.cluster_dns() } else { Ok(servers) }
    }

    /// The nameservers that the kubelet gives to ordinary pods.
    pub fn cluster_dns(&self) -> Fact<Vec<Nameserver>> {
        let server = |it: Range| Nameserver::at((it.net.addr(), 53).into(), it.source);
        Ok(self.site.kubelet_dns()?.into_iter().map(server).collect())
    }

    /// The servers that the host's own lookups reach, behind systemd-resolved's stub if it has one.
    pub fn host_servers(&self) -> Fact<Vec<Nameserver>> {
        let file = self.host_resolv_conf()?;
        if file.kept().first().is_some_and(|server| is_resolved_stub(server.ip())) {
            let behind = ResolvFile::read(&self.site.root, RESOLVED_RESOLV_CONF.as_ref());
            return Ok(behind?.nameservers);
        }
        Ok(file.nameservers)
    }

    /// Whether an address lies in the cluster's service or pod range.
    pub fn is_in_cluster(&self, address: IpAddr) -> bool {
        let ranges = self.own_ranges.get_or_init(|| {
            [self.site.service_ranges(), self.site.pod_ranges()]
                .into_iter()
                .flatten()
                .flatten()
                .collect()
        });
        ranges.iter().any(|range| range.net.contains(&address))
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

    pub fn names_only_unloop(&self, servers: &[Nameserver]) -> bool {
        !servers.is_empty() && servers.iter().all(|server| self.is_unloop(server.ip()))
    }

    /// Whether unloop listens on `address`, going by the installed files or the running daemon.
    pub fn is_unloop(&self, address: IpAddr) -> bool {
        let installed = ResolvFile::read(&self.site.root, paths::KUBELET_RESOLV_CONF.as_ref());
        let corefile = self.site.root.read_text(paths::COREFILE).ok().flatten().unwrap_or_default();
        let bound = corefile.lines().filter_map(|line| line.trim_start().strip_prefix("bind "));
        (paths::is_node_address(address) && self.is_unloop_installed())
            || installed.is_ok_and(|file| file.nameservers.iter().any(|it| it.ip() == address))
            || bound.flat_map(str::split_whitespace).any(|word| word.parse() == Ok(address))
            || self.daemon_listens_on(SocketAddr::new(address, 53))
    }

    pub fn daemon_listens_on(&self, address: SocketAddr) -> bool {
        let mut listeners = self.daemon.iter().flat_map(|status| &status.listeners);
        listeners.any(|url| url.strip_prefix("dns://").is_some_and(|it| it.parse() == Ok(address)))
    }
}
