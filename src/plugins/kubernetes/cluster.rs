//! The reflectors that a directive answers from. Blocks and reloads that want the same one share it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockReadGuard;

use super::options::{Options, PodNames};
use crate::k8s::{
    ApiServer, Index, Namespaces, Pods, PortGroup, Progress, Reflector, Selection, ServiceName,
    Services, Slices,
};
use crate::plugins::{Readiness, Setup};
use crate::support::task::Task;

struct RunningReflector<I> {
    reflector: Arc<Reflector<I>>,
    _watch: Task,
}

fn follow<I: Index>(
    options: &Options,
    labels: Option<&String>,
    setup: &mut Setup<'_>,
) -> Arc<RunningReflector<I>> {
    let Options { access, limits, .. } = options;
    let server_key = format!("{access:?} {limits:?}");
    let server = setup.shared(&server_key, |setup| {
        ApiServer::new(access.clone(), *limits, setup.api_context.clone())
    });
    setup.shared(&format!("{server_key} {labels:?}"), |setup| {
        let reflector = Arc::new(Reflector::default());
        let selection = Selection { labels: labels.cloned(), ..Selection::default() };
        RunningReflector {
            _watch: setup.spawn(reflector.clone().follow(server, selection)),
            reflector,
        }
    })
}

pub struct Cluster {
    namespaces: Arc<RunningReflector<Namespaces>>,
    services: Arc<RunningReflector<Services>>,
    slices: Option<Arc<RunningReflector<Slices>>>,
    pods: Option<Arc<RunningReflector<Pods>>>,
    pub options: Options,
}

impl Cluster {
    pub fn follow(options: Options, setup: &mut Setup<'_>) -> Self {
        let labels = options.labels.as_ref();
        let watch_pods = options.pods == PodNames::Verified;
        Self {
            namespaces: follow(&options, options.namespace_labels.as_ref(), setup),
            services: follow(&options, labels, setup),
            slices: options.watch_endpoints.then(|| follow(&options, labels, setup)),
            pods: watch_pods.then(|| follow(&options, labels, setup)),
            options,
        }
    }

    pub fn view(&self) -> View<'_> {
        View {
            // Read first: a list that ends after the lookups must not turn a miss into NXDOMAIN.
            is_complete: self.is_ready(),
            cluster: self,
            options: &self.options,
            namespaces: self.namespaces.reflector.read(),
            services: self.services.reflector.read(),
            slices: self.slices.as_ref().map(|slices| slices.reflector.read()),
        }
    }

    pub fn has_pod(&self, address: IpAddr, namespace: &[u8]) -> bool {
        self.pods.as_ref().is_some_and(|pods| pods.reflector.read().contains(address, namespace))
    }

    /// The Unix time of the last change.
    pub fn serial(&self) -> u32 {
        self.progress().map(Progress::modified).max().unwrap_or_default()
    }

    fn progress(&self) -> impl Iterator<Item = &Progress> {
        [&self.services.reflector.progress, &self.namespaces.reflector.progress]
            .into_iter()
            .chain(self.slices.as_ref().map(|slices| &slices.reflector.progress))
            .chain(self.pods.as_ref().map(|pods| &pods.reflector.progress))
    }
}

impl Readiness for Cluster {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn is_ready(&self) -> bool {
        self.progress().all(Progress::is_complete)
    }

    fn startup_timeout(&self) -> Duration {
        self.options.startup_timeout
    }

    fn problem(&self) -> Option<String> {
        let problems: Vec<_> = self.progress().filter_map(Progress::problem).collect();
        match (problems.is_empty(), self.is_ready()) {
            (true, true) => None,
            (true, false) => Some("waiting for the first lists from the API server".to_owned()),
            (false, true) => Some(format!("answering from the last data: {}", problems.join("; "))),
            (false, false) => Some(problems.join("; ")),
        }
    }
}

/// The cluster's objects, read-locked while one reply is written.
pub struct View<'a> {
    pub is_complete: bool,
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub services: RwLockReadGuard<'a, Services>,
    namespaces: RwLockReadGuard<'a, Namespaces>,
    pub slices: Option<RwLockReadGuard<'a, Slices>>,
}

impl View<'_> {
    /// Whether the namespace exists and the Corefile lets it be seen.
    pub fn shows(&self, namespace: &[u8]) -> bool {
        let only = &self.options.namespaces;
        (only.is_empty() || only.contains(namespace)) && self.namespaces.contains(namespace)
    }

    pub fn port_groups(&self, service: &ServiceName) -> &[PortGroup] {
        let use_pod_names = self.options.endpoint_pod_names;
        self.slices.as_ref().map_or(&[], |slices| slices.port_groups(service, use_pod_names))
    }
}
