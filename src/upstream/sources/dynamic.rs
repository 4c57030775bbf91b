//! The current addresses behind resolv.conf files, Services and host names.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;

use super::address::{Endpoint, Scheme, Target};
use super::host_names::{HostAddresses, HostQuestion, HostState};
use super::override_file::Override;
use super::resolv_conf::ResolvConf;
use crate::dns::lookup::{RESOLV_CONFS, RESOLVED_RESOLV_CONF};
use crate::dns::resolve::{self, Destination};
use crate::dns::wire::Name;
use crate::k8s::{ApiContext, ServiceEndpoints, ServiceRef};
use crate::support::metrics::Registry;
use crate::support::watch::{self, Poller};

/// A server, with the file and line that named it.
pub type Sourced = (Endpoint, String);

/// The sources that one pass over the configuration has asked for. Those that the pass before
/// needed and this one does not are dropped with it.
pub struct Sources<'a> {
    pub dynamic: &'a mut DynamicSources,
    pub listeners: &'a [SocketAddr],
    api_context: &'a Arc<ApiContext>,
    asked: DynamicSources,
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
        let read =
            |path| ResolvConf::read(path).inspect_err(|error| poller.retry_later(path, error));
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

    /// Makes the next pass read each file again, except those in `unchanged`.
    pub fn expire_files_but(&mut self, unchanged: &HashSet<PathBuf>) {
        self.files.iter_mut().for_each(|(path, file)| file.is_stale = !unchanged.contains(path));
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let hosts = self.hosts.values().filter_map(|host| host.state().problem);
        self.services.values().filter_map(ServiceEndpoints::problem).chain(hosts)
    }

    /// Whether any has yet to give its first addresses or its first failure.
    pub fn is_starting(&self) -> bool {
        self.hosts.values().any(|host| host.state() == HostState::default())
            || self.services.values().any(|it| it.addresses().is_empty() && it.problem().is_none())
    }
}

impl<'a> Sources<'a> {
    pub fn new(
        dynamic: &'a mut DynamicSources,
        listeners: &'a [SocketAddr],
        api_context: &'a Arc<ApiContext>,
    ) -> Self {
        let mut asked = DynamicSources::new(&dynamic.metrics, &dynamic.poller);
        asked.changed = dynamic.changed.clone();
        Self { dynamic, listeners, api_context, asked, warnings: BTreeSet::new() }
    }

    /// Stops following whatever this pass did not ask for.
    pub fn finish(self) -> (Vec<PathBuf>, BTreeSet<String>) {
        let paths = self.asked.files.keys().cloned().collect();
        *self.dynamic = self.asked;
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

    /// The servers that systemd-resolved forwards to, which replace its stub if that loops.
    pub fn behind_stub(&mut self) -> Vec<Sourced> {
        let mut servers = self.nameservers(Path::new(RESOLVED_RESOLV_CONF));
        servers.retain(|(endpoint, _)| !self.is_ours(endpoint));
        servers
    }

    fn upstream_file(&mut self, path: &Path) -> Vec<Sourced> {
        let mut servers = Vec::new();
        // systemd-resolved lists us there once we are the host's resolver, so leave us out.
        if path == Path::new(RESOLVED_RESOLV_CONF) {
            servers = self.behind_stub();
        }
        if servers.is_empty() {
            servers = self.nameservers(path);
        }
        let contents = &self.asked.files[path].contents;
        self.warnings.extend(problem(path, contents));
        self.warnings.extend(contents.iter().flat_map(|file| file.warnings.messages(path)));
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
        self.asked.files.entry(path.to_owned()).or_insert_with(read).contents.as_ref().ok()
    }

    fn nameservers(&mut self, path: &Path) -> Vec<Sourced> {
        let lines = self.file(path).into_iter().flat_map(|file| &file.nameservers);
        lines
            .map(|(endpoint, line)| (endpoint.clone(), format!("{}:{line}", path.display())))
            .collect()
    }

    fn service(&mut self, service: &ServiceRef) -> Vec<SocketAddr> {
        let followed = self.asked.services.entry(service.clone()).or_insert_with(|| {
            self.dynamic.services.remove(service).unwrap_or_else(|| {
                ServiceEndpoints::follow(service, self.api_context, self.dynamic.changed.clone())
            })
        });
        followed.addresses()
    }

    fn host(&mut self, host: &str, resolvers: &[SocketAddr], overrides: &Override) -> Vec<IpAddr> {
        let name = host.parse::<Name>().unwrap_or_else(|_| Name::root());
        if let Some(addresses) = overrides.hosts.get(&name) {
            return addresses.clone();
        }
        // Under a search domain, a name from one of the override's zones would leak out of it.
        let search = match self.resolvers_in(overrides, &name) {
            Some(_) => Vec::new(),
            None => self.search_domains([].into_iter()),
        };
        let destination = |name: &Name| self.destination(name, resolvers, overrides);
        let candidates = resolve::candidates(host, &search, destination);
        let question = HostQuestion { host: host.to_owned(), candidates };
        let followed = self.asked.hosts.entry(question.clone()).or_insert_with(|| {
            self.dynamic.hosts.remove(&question).unwrap_or_else(|| {
                // The new resolvers may be dead, while the addresses that the old ones gave still work.
                let earlier = self.dynamic.hosts.iter().find(|(other, _)| other.host == host);
                let addresses = earlier.map(|(_, it)| it.state().addresses).unwrap_or_default();
                HostAddresses::follow(question, addresses, self.dynamic.changed.clone())
            })
        });
        followed.state().addresses
    }

    fn destination(
        &mut self,
        name: &Name,
        resolvers: &[SocketAddr],
        overrides: &Override,
    ) -> Destination {
        if let Some(addresses) = overrides.hosts.get(name) {
            return Destination::Fixed(addresses.clone());
        }
        let resolvers = match resolvers {
            [] => self.resolvers_in(overrides, name).unwrap_or_else(|| self.system_resolvers()),
            named => named.to_vec(),
        };
        Destination::Groups(resolvers.into_iter().map(|resolver| vec![resolver]).collect())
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

/// Why a resolv.conf gives no upstream at the moment.
pub fn problem_with_file(path: &Path) -> Option<String> {
    problem(path, &ResolvConf::read(path))
}

/// What is wrong with the lines of a resolv.conf.
pub fn warnings_about_file(path: &Path) -> Vec<String> {
    ResolvConf::read(path).map(|file| file.warnings.messages(path)).unwrap_or_default()
}

fn problem(path: &Path, file: &io::Result<ResolvConf>) -> Option<String> {
    match file {
        Ok(file) if file.nameservers.is_empty() => {
            Some(format!("{} names no nameserver", path.display()))
        }
        Ok(_) => None,
        Err(error) => Some(format!("cannot read {}: {error}", path.display())),
    }
}
