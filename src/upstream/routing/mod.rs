//! Keeping every stanza's routes in step with the override, resolv.conf files, Services and host
//! names. This runs on the control thread, and workers see each result whole.

mod build;
mod gauges;
mod overridden_names;
mod overrides;
mod own_lookups;
mod stanza;

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use overridden_names::OverriddenNames;
pub use stanza::{Routes, RoutesByName, Stanza, StanzaSpec, ZoneRoute};

use self::build::{Builder, Upstreams};
use self::gauges::Gauges;
use self::overrides::Overrides;
use self::own_lookups::OwnRoutes;
use self::stanza::Change;
use super::route::Route;
use super::route::private_zones::PrivateZones;
use super::sources::dynamic::{DynamicSources, Sources};
use super::sources::override_file::{ClusterOverride, FollowCluster, Override};
use crate::dns::wire::{Name, NameRef};
use crate::k8s::ApiContext;
use crate::support::log;
use crate::support::metrics::Registry;
use crate::support::state_dir::StateDir;
use crate::support::watch::{Poller, Watcher};

/// What routing needs to know of the Corefile in force.
#[derive(Default)]
pub struct RoutingInput {
    pub stanzas: Vec<Arc<StanzaSpec>>,
    pub listeners: Vec<SocketAddr>,
    /// Zones that a fallback must not see, besides those of the stanzas.
    pub private_zones: Vec<Name>,
}

/// The names whose upstreams a refresh has changed.
#[derive(Default)]
pub struct Changes {
    pub stanzas: Vec<Change>,
    /// The names and zones whose own lines in the override have changed.
    hosts: HashSet<Name>,
    zones: HashSet<Name>,
}

impl Changes {
    pub fn may_affect_aliases(&self) -> bool {
        !self.hosts.is_empty() || !self.zones.is_empty()
    }

    /// Whether an alias that leads to this name now has another answer.
    pub fn affects_alias_to(&self, target: NameRef<'_>) -> bool {
        self.hosts.contains(target.wire())
            || target.ancestors().any(|zone| self.zones.contains(zone.wire()))
    }

    fn add_overrides(&mut self, before: &Override, after: &Override) {
        let hosts = before.hosts.keys().chain(after.hosts.keys());
        self.hosts.extend(hosts.filter(|&it| before.hosts.get(it) != after.hosts.get(it)).cloned());
        let is_changed = |zone: &&Name| {
            let [before, after] = [before, after]
                .map(|it| it.zones.get(*zone).into_iter().flatten().map(|(target, _line)| target));
            !zone.as_ref().is_root() && !before.eq(after)
        };
        self.zones
            .extend(before.zones.keys().chain(after.zones.keys()).filter(is_changed).cloned());
    }
}

pub struct Routing {
    state: StateDir,
    input: RoutingInput,
    overrides: Overrides,
    /// Whether to read the override file even if no change in it has been noticed.
    is_override_expired: bool,
    overridden: Arc<OverriddenNames>,
    private: Arc<PrivateZones>,
    upstreams: Upstreams,
    routes: Vec<Arc<Route>>,
    own_routes: Arc<ArcSwap<OwnRoutes>>,
    api_context: Arc<ApiContext>,
    dynamic: DynamicSources,
    watcher: Watcher,
    followed: Vec<PathBuf>,
    warnings: BTreeSet<String>,
    gauges: Gauges,
}

impl Routing {
    pub fn new(state: StateDir, metrics: &Registry, poller: &Poller) -> Self {
        let own_routes = Arc::new(ArcSwap::<OwnRoutes>::default());
        Self {
            api_context: Arc::new(ApiContext::new(own_routes.clone(), state.path(), metrics)),
            own_routes,
            overrides: Overrides::new(state.clone()),
            state,
            input: RoutingInput::default(),
            is_override_expired: false,
            overridden: Arc::default(),
            private: Arc::default(),
            upstreams: Upstreams::default(),
            routes: Vec::new(),
            dynamic: DynamicSources::new(metrics, poller),
            watcher: Watcher::new(poller),
            followed: Vec::new(),
            warnings: BTreeSet::new(),
            gauges: Gauges::default(),
        }
    }

    /// Lays the override file over a cluster's override. Call it before the first refresh.
    pub fn follow_cluster(&mut self, cluster: &FollowCluster) {
        let changed = self.dynamic.changed.clone();
        self.overrides.cluster =
            Some(ClusterOverride::follow(cluster, &self.state, &self.api_context, changed));
    }

    pub fn overridden_names(&self) -> Arc<OverriddenNames> {
        self.overridden.clone()
    }

    pub fn api_context(&self) -> Arc<ApiContext> {
        self.api_context.clone()
    }

    /// Every route in force, in the order of the Corefile.
    pub fn routes(&self) -> &[Arc<Route>] {
        &self.routes
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    /// Makes the next [`Self::refresh`] read the override file, whose editor says that it is done.
    pub fn expire_override(&mut self) {
        self.is_override_expired = true;
    }

    pub fn warnings(&self) -> Vec<String> {
        let cluster = self.overrides.cluster.iter().flat_map(ClusterOverride::problems);
        self.warnings.iter().cloned().chain(self.dynamic.problems()).chain(cluster).collect()
    }

    /// Whether a host name, a Service or the cluster's override has yet to be looked up once.
    pub fn is_starting(&self) -> bool {
        self.dynamic.is_starting()
            || self.overrides.cluster.as_ref().is_some_and(ClusterOverride::is_starting)
    }

    /// Takes effect with the next [`Self::refresh`], which reads the files again too.
    pub fn configure(&mut self, input: RoutingInput) {
        self.input = input;
        self.watcher.mark_all_changed();
    }

    /// Waits until there is reason to refresh. It can be cancelled without losing one.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.watcher.changed() => {}
            () = self.dynamic.changed.notified() => {}
        }
    }

    /// Reads the sources that have changed, and says which names now get their answers elsewhere.
    pub async fn refresh(&mut self) -> Changes {
        let mut changes = Changes::default();
        loop {
            let unchanged = self.watcher.unchanged();
            self.dynamic.expire_files_but(&unchanged);
            let is_expired = std::mem::take(&mut self.is_override_expired);
            let reads_file = is_expired || !unchanged.contains(self.state.override_file());
            let DynamicSources { poller, metrics, .. } = &self.dynamic;
            if let Some(before) = self.overrides.refresh(reads_file, poller, metrics).await {
                changes.add_overrides(&before, &self.overrides.in_force);
                self.overridden.set_hosts(self.overrides.in_force.hosts.clone());
            }
            let mut files = self.rebuild(&mut changes.stanzas);
            files.push(self.state.override_file().to_owned());
            files.sort_unstable();
            if files == self.followed {
                break;
            }
            // A file that was read before it was followed may have changed in between.
            self.watcher.follow(&files);
            self.followed = files;
        }
        self.upstreams.keep_those_of(&self.routes);
        self.gauges.follow(&self.dynamic.metrics, &self.routes);
        let zones =
            self.routes.iter().map(|route| &route.zone).filter(|zone| !zone.as_ref().is_root());
        self.overridden.set_zones(
            zones.filter(|zone| self.overrides.in_force.zones.contains_key(*zone)).cloned(),
        );
        let own_routes = OwnRoutes {
            routes: self.routes.clone(),
            overridden: self.overridden.clone(),
            listeners: self.input.listeners.clone(),
        };
        self.own_routes.store(Arc::new(own_routes));
        changes
    }

    /// Returns the files that it read.
    fn rebuild(&mut self, changes: &mut Vec<Change>) -> Vec<PathBuf> {
        let RoutingInput { stanzas, listeners, private_zones } = &self.input;
        let overrides = &*self.overrides.in_force;
        let zones = stanzas.iter().flat_map(|spec| &spec.zones).chain(overrides.zones.keys());
        let mut sources = Sources::new(&mut self.dynamic, listeners, &self.api_context);
        // Private zones matter only to a fallback, and a change of them rebuilds every route.
        let private = match overrides.fallback[..] {
            [] => PrivateZones::default(),
            _ => PrivateZones::new(
                zones.chain(private_zones).cloned(),
                sources.search_domains(stanzas.iter().flat_map(|it| &it.targets).map(|(to, _)| to)),
            ),
        };
        if *self.private != private {
            self.private = Arc::new(private);
        }

        let name = self.state.override_file().file_name().unwrap_or_default().to_string_lossy();
        let mut builder = Builder::new(
            sources,
            &mut self.upstreams,
            (&self.overrides, &name),
            self.private.clone(),
        );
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
