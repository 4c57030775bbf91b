//! Being the node's cache, as NodeLocal DNSCache is: what `-localip` adds to the daemon.
//!
//! A link holds the local addresses. Their DNS packets are exempt from connection tracking, and so
//! from kube-proxy's translation, which is how the cluster DNS address comes to lead here.

mod claims;
mod exemptions;
mod keeper;
mod kube_dns;
mod link;
mod nftables;
mod obstacles;
mod template;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use self::keeper::{Keeper, Report};
pub use self::template::{Template, fill_with_examples, refuse_placeholders};
use crate::support::metrics::{Counter, Family, Gauge, Registry};
use crate::support::netlink::Changes;
use crate::support::task::Task;

/// How often to look for clients whose packets a firewall drops.
const FIREWALL_INTERVAL: Duration = Duration::from_millis(500);
/// A new pod causes several changes of links, which one repair covers.
const CHANGES_PAUSE: Duration = Duration::from_millis(20);

static SETUP_ERRORS: Family<Counter> = Family::counter(
    "coredns_nodecache_setup_errors_total",
    "Failures to set up the node's link, its rules or the Corefile.",
    &["errortype"],
);
static INTERCEPTING: Family<Gauge> = Family::gauge(
    "unloop_node_cache_intercepting",
    "1 while pods' queries to this local address come to unloop, else 0.",
    &["address"],
);
static BYPASSING: Family<Gauge> = Family::gauge(
    "unloop_node_cache_bypassing_clients",
    "Clients that are left to kube-proxy, because a firewall drops their packets to unloop.",
    &[],
);

/// The values of `errortype`, which are node-cache's.
#[derive(Clone, Copy)]
enum SetupError {
    Rules,
    AddLink,
    CheckLink,
    ConfigMap,
}

/// The metrics of `-metrics-listen-address`, which are only these.
#[derive(Clone)]
pub struct SetupMetrics(pub Registry);

impl Default for SetupMetrics {
    fn default() -> Self {
        let registry = Registry::default();
        for kind in ["iptables", "iptables_lock", "interface_add", "interface_check", "configmap"] {
            SETUP_ERRORS.with(&registry, &[kind]).add(0);
        }
        Self(registry)
    }
}

impl SetupMetrics {
    fn count(&self, error: SetupError) {
        let kind = match error {
            SetupError::Rules => "iptables",
            SetupError::AddLink => "interface_add",
            SetupError::CheckLink => "interface_check",
            SetupError::ConfigMap => "configmap",
        };
        SETUP_ERRORS.with(&self.0, &[kind]).inc();
    }
}

#[derive(Clone)]
pub struct Options {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub health_port: u16,
    /// The link that is to hold the addresses, unless another program sees to that.
    pub link: Option<String>,
    pub sets_rules: bool,
    /// Whether the link and its addresses stay after the exit.
    pub keeps_link: bool,
    /// How often the link is checked, besides whenever the kernel reports a change.
    pub sync_interval: Duration,
    /// The Service that leads to the cluster's own DNS pods.
    pub upstream_service: Option<IpAddr>,
    pub metrics_address: Option<SocketAddr>,
    pub metrics: SetupMetrics,
}

impl Options {
    /// Whether another unloop on this node has one of the addresses.
    pub fn is_shared(&self) -> bool {
        self.addresses.iter().any(|&ip| claims::is_claimed(ip))
    }
}

/// The link and the rules. Dropping it removes them.
pub struct NodeCache {
    /// `None` once it has been dropped, so that no repair that was under way adds them again.
    keeper: Arc<Mutex<Option<Keeper>>>,
    report: Arc<Mutex<Report>>,
    _repairing: Task,
}

impl NodeCache {
    /// Adds the addresses, so that they can be bound. No query is intercepted yet.
    pub fn start(options: Options, metrics: &Registry) -> Result<Self> {
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let changes = Changes::subscribe(groups).context("cannot follow the node's links")?;
        let (interval, report) = (options.sync_interval, Arc::default());
        let keeper = Keeper::start(options, metrics.clone(), Arc::clone(&report))?;
        let keeper = Arc::new(Mutex::new(Some(keeper)));
        let _repairing = Task::spawn(repair(keeper.clone(), changes, interval));
        Ok(Self { keeper, report, _repairing })
    }

    /// Intercepts queries to each local address that is among these, which must be answering.
    pub async fn intercept(&self, listeners: Vec<SocketAddr>) {
        with(&self.keeper, |keeper| keeper.set_listeners(Some(listeners))).await;
    }

    /// Leaves new queries to kube-proxy, or to another unloop. Pending ones can still be answered.
    pub async fn withdraw(&self) {
        with(&self.keeper, |keeper| keeper.set_listeners(None)).await;
    }

    pub fn warnings(&self) -> Vec<String> {
        self.report.lock().warnings.clone()
    }

    /// A test for `/ready`: why pods' queries to one of the addresses do not come here.
    pub fn why_not_ready(&self) -> impl Fn() -> Option<String> + Send + 'static {
        let report = self.report.clone();
        move || report.lock().why_not_ready.clone()
    }
}

impl Drop for NodeCache {
    fn drop(&mut self) {
        self.keeper.lock().take();
    }
}

/// The kernel takes milliseconds over a change, which the control thread must not wait for.
async fn with(
    keeper: &Arc<Mutex<Option<Keeper>>>,
    work: impl FnOnce(&mut Keeper) + Send + 'static,
) {
    let keeper = keeper.clone();
    let _ = spawn_blocking(move || keeper.lock().as_mut().map(work)).await;
}

async fn repair(keeper: Arc<Mutex<Option<Keeper>>>, changes: Changes, interval: Duration) {
    let (mut synced, mut checked) = (Instant::now(), Instant::now());
    loop {
        let has_changed = tokio::select! {
            Ok(()) = changes.next() => true,
            () = tokio::time::sleep_until(checked + FIREWALL_INTERVAL) => false,
        };
        if has_changed || synced.elapsed() >= interval {
            with(&keeper, Keeper::sync).await;
            synced = Instant::now();
            sleep(CHANGES_PAUSE).await;
        }
        if checked.elapsed() >= FIREWALL_INTERVAL {
            with(&keeper, Keeper::check_firewall).await;
            checked = Instant::now();
        }
    }
}
