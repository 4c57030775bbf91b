//! What files, Services and host names stand for at the moment.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;

use super::address::{Endpoint, Scheme, Target};
use super::host_names::{HostAddresses, HostQuestion, Known};
use super::override_file::Override;
use super::resolv_conf::{self, ResolvConf};
use crate::dns::lookup::{RESOLV_CONFS, RESOLVED_RESOLV_CONF};
use crate::dns::wire::Name;
use crate::k8s::{ServiceEndpoints, ServiceRef};
use crate::support::metrics::Registry;
use crate::support::watch::{self, Poller};

/// A server, with the file and line that named it.
pub type Sourced = (Endpoint, String);

/// The sources that one pass over the configuration has asked for. Those that the pass before
/// needed and this one does not are dropped with it.
pub struct Sources<'a> {
    pub dynamic: &'a mut DynamicSources,
    pub listeners: &'a [SocketAddr],
    pub state_dir: &'a Path,
    services: HashMap<ServiceRef, ServiceEndpoints>,
    hosts: HashMap<HostQuestion, HostAddresses>,
    files: HashMap<PathBuf, File>,
    pub warnings: BTreeSet<String>,
}

/// The sources that are followed in the background.
#[derive(Default)]
pub struct DynamicSources {
    pub changed: Arc<Notify>,
    pub metrics: Registry,
    pub poller: Poller,
    services: HashMap<ServiceRef, ServiceEndpoints>,
    hosts: HashMap<HostQuestion, HostAddresses>,
    files: HashMap<PathBuf, File>,
}

/// A resolv.conf as it was last read.
struct File {
    contents: io::Result<ResolvConf>,
    is_stale: bool,
}

impl File {
    fn refreshed(known: Option<Self>, path: &Path, poller: &Poller) -> Self {
        let read = |path| read(path).inspect_err(|error| poller.retry_later(path, error));
        let contents = match known {
            None => read(path),
            Some(known) if !known.is_stale => known.contents,
            Some(known) => match read(path) {
                Err(error) if watch::may_pass(&error) => known.contents,
                new => new,
            },
        };
        Self { contents, is_stale: false }
    }
}

impl DynamicSources {
    pub fn new(metrics: &Registry, poller: &Poller) -> Self {
        Self { metrics: metrics.clone(), poller: poller.clone(), ..Self::default() }
    }

    /// Has the next pass read all other files again.
    pub fn expire_files_but(&mut self, unchanged: &HashSet<PathBuf>) {
        self.files.iter_mut().for_each(|(path, file)| file.is_stale = !unchanged.contains(path));
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let hosts = self.hosts.values().filter_map(|host| host.known().problem);
        self.services.values().filter_map(ServiceEndpoints::problem).chain(hosts)
    }

    /// Whether any has yet to give its first addresses or its first failure.
    pub fn is_starting(&self) -> bool {
        self.hosts.values().any(|host| host.known() == Known::default())
            || self.services.values().any(|it| it.addresses().is_empty() && it.problem().is_none())
    }
}

impl<'a> Sources<'a> {
    pub fn new(
        dynamic: &'a mut DynamicSources,
        listeners: &'a [SocketAddr],
        state_dir: &'a Path,
    ) -> Self {
        let (services, hosts, files, warnings) = Default::default();
        Self { dynamic, listeners, state_dir, services, hosts, files, warnings }
    }

    /// Stops following whatever this pass did not ask for.
    pub fn finish(self) -> (Vec<PathBuf>, BTreeSet<String>) {
        let paths = self.files.keys().cloned().collect();
        (self.dynamic.services, self.dynamic.hosts, self.dynamic.files) =
            (self.services, self.hosts, self.files);
        (paths, self.warnings)
    }

    /// The servers that a target stands for. `source` is where the target was written.
    pub fn expand(
        &mut self,
        target: &Target,
        source: &str,
        resolvers: &[SocketAddr],
        overrides: &Override,
    ) -> Vec<Sourced> {
        let endpoints = match target {
            Target::Server(endpoint) => vec![endpoint.clone()],
            Target::ResolvConf(path) => return self.upstream_file(path),
            Target::Service(service) => {
                self.service(service).into_iter().map(Endpoint::plain).collect()
            }
            &Target::Host { scheme, ref host, port } => {
                let server_name = (scheme != Scheme::Dns).then(|| host.clone());
                let endpoint = |ip| Endpoint {
                    scheme,
                    ip,
                    port,
                    interface: None,
                    server_name: server_name.clone(),
                };
                self.host(host, resolvers, overrides).into_iter().map(endpoint).collect()
            }
        };
        endpoints.into_iter().map(|endpoint| (endpoint, source.to_owned())).collect()
    }

    /// The servers that stand in for a local stub that loops.
    pub fn behind_stub(&mut self) -> Vec<Sourced> {
        let mut servers = self.nameservers(Path::new(RESOLVED_RESOLV_CONF));
        servers.retain(|(endpoint, _)| !self.is_ours(endpoint));
        servers
    }

    fn upstream_file(&mut self, path: &Path) -> Vec<Sourced> {
        // systemd-resolved lists us there once we are the host's resolver, and that is no fault.
        let others = (path == Path::new(RESOLVED_RESOLV_CONF)).then(|| self.behind_stub());
        let servers = others.filter(|it| !it.is_empty()).unwrap_or_else(|| self.nameservers(path));
        self.warnings.extend(problem(path, &self.files[path].contents));
        servers
    }

    /// The search domains of the host's own resolv.conf files, and of those among `targets`.
    pub fn search_domains<'t>(&mut self, targets: impl Iterator<Item = &'t Target>) -> Vec<Name> {
        let named = targets.filter_map(|target| match target {
            Target::ResolvConf(path) => Some(path.as_path()),
            Target::Server(_) | Target::Service(_) | Target::Host { .. } => None,
        });
        let mut domains = Vec::new();
        for path in RESOLV_CONFS.map(Path::new).into_iter().chain(named) {
            let listed = self.file(path).into_iter().flat_map(|file| &file.search);
            domains.extend(listed.flat_map(|domain| domain.parse::<Name>()));
        }
        domains
    }

    fn file(&mut self, path: &Path) -> Option<&ResolvConf> {
        let read = || File::refreshed(self.dynamic.files.remove(path), path, &self.dynamic.poller);
        self.files.entry(path.to_owned()).or_insert_with(read).contents.as_ref().ok()
    }

    fn nameservers(&mut self, path: &Path) -> Vec<Sourced> {
        let lines = self.file(path).into_iter().flat_map(|file| &file.nameservers);
        lines
            .map(|(endpoint, line)| (endpoint.clone(), format!("{}:{line}", path.display())))
            .collect()
    }

    fn service(&mut self, service: &ServiceRef) -> Vec<SocketAddr> {
        let followed = self.services.entry(service.clone()).or_insert_with(|| {
            self.dynamic.services.remove(service).unwrap_or_else(|| {
                ServiceEndpoints::follow(
                    service,
                    self.state_dir,
                    &self.dynamic.metrics,
                    self.dynamic.changed.clone(),
                )
            })
        });
        followed.addresses()
    }

    fn host(&mut self, host: &str, resolvers: &[SocketAddr], overrides: &Override) -> Vec<IpAddr> {
        let name = host.parse::<Name>().unwrap_or_else(|_| Name::root());
        if let Some(addresses) = overrides.hosts.get(&name) {
            return addresses.clone();
        }
        let resolvers = match resolvers {
            [] => self.resolvers_in(overrides, &name).unwrap_or_else(|| self.system_resolvers()),
            named => named.to_vec(),
        };
        let question = HostQuestion { host: host.to_owned(), resolvers };
        let followed = self.hosts.entry(question.clone()).or_insert_with(|| {
            self.dynamic.hosts.remove(&question).unwrap_or_else(|| {
                // The new resolvers may be dead, while the addresses that the old ones gave still work.
                let earlier = self.dynamic.hosts.iter().find(|(asked, _)| asked.host == host);
                let addresses = earlier.map(|(_, it)| it.known().addresses).unwrap_or_default();
                HostAddresses::follow(question, addresses, self.dynamic.changed.clone())
            })
        });
        followed.known().addresses
    }

    /// The plain DNS servers of the override's `forward` line for a name, if it has any.
    fn resolvers_in(&mut self, overrides: &Override, name: &Name) -> Option<Vec<SocketAddr>> {
        let mut zones = name.as_ref().ancestors().filter(|zone| !zone.is_root());
        let lines = zones.find_map(|zone| overrides.zones.get(&zone.to_name()))?;
        let targets = lines.iter().filter(|(target, _)| !matches!(target, Target::Host { .. }));
        let servers: Vec<_> =
            targets.flat_map(|(target, _)| self.expand(target, "", &[], overrides)).collect();
        Some(self.plain_addresses(servers)).filter(|addresses| !addresses.is_empty())
    }

    fn plain_addresses(&self, servers: impl IntoIterator<Item = Sourced>) -> Vec<SocketAddr> {
        let endpoints = servers.into_iter().map(|(endpoint, _)| endpoint);
        let others = endpoints.filter(|it| it.scheme == Scheme::Dns && !self.is_ours(it));
        others.flat_map(|endpoint| endpoint.socket_address()).collect()
    }

    /// The host's own servers, but never ourselves: the name may be that of our only upstream.
    fn system_resolvers(&mut self) -> Vec<SocketAddr> {
        let listed = RESOLV_CONFS.map(|path| self.nameservers(Path::new(path)));
        self.plain_addresses(listed.into_iter().flatten())
    }

    pub fn is_ours(&self, endpoint: &Endpoint) -> bool {
        let is_local = || {
            let interfaces = || if_addrs::get_if_addrs().unwrap_or_default();
            endpoint.ip.is_loopback() || interfaces().iter().any(|it| it.ip() == endpoint.ip)
        };
        let on_port = self.listeners.iter().filter(|listener| listener.port() == endpoint.port);
        on_port.map(SocketAddr::ip).any(|ip| ip == endpoint.ip || ip.is_unspecified() && is_local())
    }
}

fn read(path: &Path) -> io::Result<ResolvConf> {
    watch::read(path, resolv_conf::MAX_SIZE).map(|bytes| ResolvConf::parse(&bytes))
}

/// Why a resolv.conf gives no upstream at the moment.
pub fn problem_with_file(path: &Path) -> Option<String> {
    problem(path, &read(path))
}

fn problem(path: &Path, file: &io::Result<ResolvConf>) -> Option<String> {
    match file {
        Ok(file) => {
            file.nameservers.is_empty().then(|| format!("{} names no nameserver", path.display()))
        }
        Err(error) => Some(format!("cannot read {}: {error}", path.display())),
    }
}
