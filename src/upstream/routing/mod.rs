//! Keeping every stanza's routes in step with the override, resolv.conf files, Services and host
//! names. This runs on the control thread, and workers see each result whole.

mod build;
mod fixed_hosts;
mod gauges;
mod host_names;
mod sources;
mod stanza;

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use fixed_hosts::FixedHosts;
pub use sources::problem_with_file;
pub use stanza::{Change, Stanza, StanzaSpec};

use self::build::{Builder, Upstreams};
use self::gauges::Gauges;
use self::sources::{Live, Sources};
use super::address::Scheme;
use super::meters;
use super::override_file::InForce;
use super::private::PrivateZones;
use super::route::Route;
use crate::corefile::Diagnostic;
use crate::state_dir::StateDir;
use crate::watch::Watcher;
use crate::wire::Name;
use crate::{cluster, log};

/// What routing needs to know of the Corefile in force.
#[derive(Default)]
pub struct Surroundings {
    pub stanzas: Vec<Arc<StanzaSpec>>,
    pub listeners: Vec<SocketAddr>,
    /// Beyond the zones of the stanzas themselves.
    pub private_zones: Vec<Name>,
}

pub struct Routing {
    state: StateDir,
    surroundings: Surroundings,
    overrides: InForce,
    hosts: Arc<FixedHosts>,
    private: Arc<PrivateZones>,
    upstreams: Upstreams,
    routes: Vec<Arc<Route>>,
    live: Live,
    watcher: Watcher,
    followed: Vec<PathBuf>,
    warnings: BTreeSet<String>,
    gauges: Gauges,
}

impl Routing {
    pub fn new(state: StateDir) -> Self {
        meters::export_totals();
        Self {
            state,
            surroundings: Surroundings::default(),
            overrides: InForce::default(),
            hosts: Arc::default(),
            private: Arc::default(),
            upstreams: Upstreams::default(),
            routes: Vec::new(),
            live: Live::default(),
            watcher: Watcher::default(),
            followed: Vec::new(),
            warnings: BTreeSet::new(),
            gauges: Gauges::default(),
        }
    }

    pub fn hosts(&self) -> Arc<FixedHosts> {
        self.hosts.clone()
    }

    /// Every route in force, in the order of the Corefile.
    pub fn routes(&self) -> &[Arc<Route>] {
        &self.routes
    }

    pub fn override_error(&self) -> Option<&Diagnostic> {
        self.overrides.error.as_ref()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.iter().cloned().chain(self.live.problems()).collect()
    }

    /// Whether a host name or a Service has yet to be looked up for the first time.
    pub fn is_starting(&self) -> bool {
        self.live.is_starting()
    }

    /// Takes effect with the next [`Self::refresh`], which reads the files again too.
    pub fn configure(&mut self, surroundings: Surroundings) {
        self.surroundings = surroundings;
        self.watcher.renew();
    }

    /// Waits until there is reason to refresh. It can be cancelled without losing one.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.watcher.changed() => {}
            () = self.live.changed.notified() => {}
        }
    }

    /// Reads the sources that have changed, and says which stanzas now get their answers elsewhere.
    pub fn refresh(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        loop {
            let unchanged = self.watcher.unchanged();
            self.live.expire_files_but(&unchanged);
            if unchanged.contains(self.state.override_file()) {
                self.overrides.save(&self.state);
            } else {
                self.read_override();
            }
            let mut files = self.rebuild(&mut changes);
            files.push(self.state.override_file().to_owned());
            files.sort_unstable();
            if files == self.followed {
                break;
            }
            // A file that was read before it was followed may have changed in between.
            self.watcher.follow(&files);
            self.followed = files;
        }
        self.gauges.follow(&self.routes);
        cluster::resolve_through(self.plain_upstreams());
        changes
    }

    /// Each zone's plain DNS upstreams, other than ourselves.
    fn plain_upstreams(&self) -> Vec<(Name, SocketAddr)> {
        let of_route = |route: &Arc<Route>| {
            let members = route.members.iter().filter(|member| route.is_active(member));
            let plain = members.filter(|member| member.upstream.endpoint.scheme == Scheme::Dns);
            let addresses =
                plain.filter_map(|member| member.upstream.endpoint.socket_address().ok());
            let others = addresses.filter(|address| !self.surroundings.listeners.contains(address));
            others.map(|address| (route.zone.clone(), address)).collect::<Vec<_>>()
        };
        self.routes.iter().flat_map(of_route).collect()
    }

    fn read_override(&mut self) {
        let before =
            (self.overrides.current.clone(), self.override_error().map(ToString::to_string));
        self.overrides.refresh(&self.state);
        let error = self.override_error().map(ToString::to_string);
        meters::OVERRIDE_BROKEN.with(&[]).set(error.is_some().into());
        if (&self.overrides.current, &error) == (&before.0, &before.1) {
            return;
        }
        self.hosts.replace(&self.overrides.current.hosts);
        let file = self.state.override_file().display();
        match error {
            Some(error) => log::error!("override: {error}; the last good override stays in force"),
            None if self.overrides.current == Default::default() => {
                log::info!("override: {file} overrides nothing");
            }
            None => log::info!("override: {file} is in force"),
        }
    }

    /// Returns the files that it read.
    fn rebuild(&mut self, changes: &mut Vec<Change>) -> Vec<PathBuf> {
        let Surroundings { stanzas, listeners, private_zones } = &self.surroundings;
        let overrides = &self.overrides.current;
        let zones = stanzas.iter().flat_map(|spec| &spec.zones).chain(overrides.zones.keys());
        // They matter only to a fallback, and a change of them makes every route anew.
        let zones = zones.chain(private_zones).filter(|_| !overrides.fallback.is_empty());
        let private = PrivateZones::new(zones.cloned());
        if *self.private != private {
            self.private = Arc::new(private);
        }

        let name = self.state.override_file().file_name().unwrap_or_default().to_string_lossy();
        let sources = Sources::new(&mut self.live, listeners, self.state.path());
        let mut builder =
            Builder::new(sources, &mut self.upstreams, (overrides, &name), self.private.clone());
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for spec in stanzas {
            let before = spec.stanza.routes.load_full();
            let after = Arc::new(builder.routes(spec, &before));
            spec.stanza.routes.store(after.clone());
            let routes = after.all().map(|entry| &entry.route);
            all.extend(routes.filter(|route| seen.insert(route.id)).cloned());
            changes.extend(Change::between(&spec.stanza, before, after));
        }
        let (files, warnings) = builder.sources.finish();
        for warning in warnings.difference(&self.warnings) {
            log::warning!("plugin/forward: {warning}");
        }
        (self.routes, self.warnings) = (all, warnings);
        files
    }
}
