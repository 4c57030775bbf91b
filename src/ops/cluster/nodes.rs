//! The state of each node's cache, from its metrics. The API server fetches those from the pods, so
//! a daemon needs no permission and no port for this.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::Serialize;

use crate::ops::discovery::objects::{Named, Pod, SYSTEM_NAMESPACE};
use crate::ops::discovery::{Api, Fact, Unavailable, escaped};
use crate::server::status::State;

/// The chart's pods, and NodeLocal DNSCache's, which may have unloop's image.
const SELECTORS: [&str; 2] = [CHART_PODS, "k8s-app=node-local-dns"];
pub const CHART_PODS: &str = "app.kubernetes.io/name=unloop,app.kubernetes.io/component=node-cache";
const DEFAULT_METRICS_PORT: u16 = 9253;
const CONCURRENT_REQUESTS: usize = 32;

/// One row of `status --cluster`.
#[derive(Default, Serialize)]
pub struct Node {
    pub node: String,
    pub pod: Option<String>,
    /// Why the pod's state is not known.
    pub error: Option<String>,
    pub version: Option<String>,
    /// `None` unless the daemon follows the cluster's override.
    pub cluster_override_digest: Option<String>,
    pub has_current_override: bool,
    /// Whether the node's own file adds to the cluster's override.
    pub has_own_override: bool,
    pub override_broken: bool,
    /// The local addresses whose queries do not reach the daemon.
    pub not_intercepted: Vec<String>,
    pub bypassing_clients: u64,
    pub upstreams: Vec<Upstream>,
}

#[derive(Serialize)]
pub struct Upstream {
    pub zone: String,
    pub address: String,
    pub state: State,
}

/// Every node, by name. `digest` is that of the ConfigMap, unless it is broken.
pub fn survey(api: &Api, digest: Option<&str>) -> Fact<Vec<Node>> {
    let mut pods = BTreeMap::<String, Option<Pod>>::new();
    // Without this permission, only the nodes that have no pod are left out.
    let nodes = api.list::<Named>("/api/v1/nodes", "").unwrap_or_default();
    pods.extend(nodes.into_iter().map(|node| (node.metadata.name, None)));
    let mut found = Vec::new();
    for selector in SELECTORS {
        found.extend(api.list::<Pod>(&pods_path(), selector)?);
    }
    // In a rollout a node has two. The newest that runs comes last, and wins.
    found.sort_by_key(|pod| {
        (pod.is_current(), pod.state() == "Running", pod.status.start_time.clone())
    });
    pods.extend(found.into_iter().filter_map(|pod| Some((pod.spec.node_name.clone()?, Some(pod)))));

    let (pods, next, rows) = (Vec::from_iter(pods), AtomicUsize::new(0), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..CONCURRENT_REQUESTS.min(pods.len()) {
            scope.spawn(|| {
                while let Some((name, pod)) = pods.get(next.fetch_add(1, Relaxed)) {
                    let row = examine(api, name, pod.as_ref(), digest);
                    rows.lock().push(row);
                }
            });
        }
    });
    let mut rows = rows.into_inner();
    rows.sort_by(|a, b| a.node.cmp(&b.node));
    Ok(rows)
}

fn pods_path() -> String {
    format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods")
}

fn examine(api: &Api, name: &str, pod: Option<&Pod>, digest: Option<&str>) -> Node {
    let mut node = Node { node: name.to_owned(), ..Node::default() };
    let Some(pod) = pod else { return node };
    node.pod = Some(pod.metadata.name.clone());
    match scrape(api, pod) {
        Ok(page) => node.read(&page, digest),
        Err(error) => node.error = Some(error.to_string()),
    }
    node
}

fn scrape(api: &Api, pod: &Pod) -> Fact<String> {
    if pod.state() != "Running" {
        return Err(Unavailable::new(format!("the pod is {}", pod.state())));
    }
    let port = pod.metadata.annotations.get("prometheus.io/port").and_then(|it| it.parse().ok());
    let (name, port) = (escaped(&pod.metadata.name), port.unwrap_or(DEFAULT_METRICS_PORT));
    api.text(&format!("{}/{name}:{port}/proxy/metrics", pods_path())).map_err(|error| {
        Unavailable::new(format!("the API server gets no metrics from port {port}: {error}"))
    })
}

impl Node {
    fn read(&mut self, page: &str, current: Option<&str>) {
        let (mut in_force, mut states) = (None, BTreeMap::new());
        for Sample { name, mut labels, value } in page.lines().filter_map(Sample::parse) {
            let mut label = |key| labels.remove(key).unwrap_or_default();
            let mut note = |key, state: State| {
                let known = states.entry(key).or_insert(state);
                *known = state.max(*known);
            };
            match name {
                "build_info" => self.version = Some(label("version")),
                "override_info" => in_force = Some(label("digest")),
                "cluster_override_info" => self.cluster_override_digest = Some(label("digest")),
                "override_broken" => self.override_broken = value > 0.0,
                "node_cache_intercepting" if value == 0.0 => {
                    self.not_intercepted.push(label("address"))
                }
                "node_cache_bypassing_clients" => self.bypassing_clients = value as u64,
                "upstream_up" if value > 0.0 => note((label("zone"), label("to")), State::Healthy),
                "upstream_up" => note((label("zone"), label("to")), State::Down),
                "upstream_looping" if value > 0.0 => {
                    note((label("zone"), label("to")), State::Looping)
                }
                _ => {}
            }
        }
        if self.version.is_none() {
            self.error = Some("the pod does not run unloop, or runs an old version".to_owned());
            return;
        }
        let followed = self.cluster_override_digest.as_deref();
        // A daemon that follows nothing is up to date with an empty override.
        self.has_current_override = Some(followed.unwrap_or("none")) == current;
        let is_cluster_alone = |it: &str| [followed.unwrap_or("none"), "none"].contains(&it);
        self.has_own_override = in_force.is_some_and(|it| !is_cluster_alone(&it));
        let upstream = |((zone, address), state)| Upstream { zone, address, state };
        self.upstreams = states.into_iter().map(upstream).collect();
    }
}

/// A line of Prometheus's text format, for one of unloop's own series.
struct Sample<'a> {
    /// Without `unloop_`.
    name: &'a str,
    labels: BTreeMap<&'a str, String>,
    value: f64,
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (series, value) = line.strip_prefix("unloop_")?.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
        let mut labels = BTreeMap::new();
        while let Some((key, quoted)) = rest.trim_start_matches(',').split_once('=') {
            // The escapes of a label's value are a subset of JSON's.
            let mut texts = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
            labels.insert(key, texts.next()?.ok()?);
            rest = quoted.get(texts.byte_offset()..)?;
        }
        Some(Self { name, labels, value: value.parse().ok()? })
    }
}
