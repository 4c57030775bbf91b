//! The metrics of forwarding, under CoreDNS's present and former names and under unloop's own.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::dns::wire::Rcode;
use crate::support::metrics::{Counter, Family, Gauge, Histogram, Info, Registry, TIME_BUCKETS};

const PROXY_NAME: &str = "forward";

static DURATION: Family<Histogram> = Family::histogram(
    "coredns_proxy_request_duration_seconds",
    "The time that an upstream took to reply.",
    &["proxy_name", "to", "rcode"],
    &TIME_BUCKETS,
);
static CHECK_FAILURES: Family<Counter> = Family::counter(
    "coredns_proxy_healthcheck_failures_total",
    "Health checks that an upstream failed.",
    &["proxy_name", "to"],
);
static CONNECTIONS_REUSED: Family<Counter> = Family::counter(
    "coredns_proxy_conn_cache_hits_total",
    "Queries sent on a socket that was already open.",
    &["proxy_name", "to", "proto"],
);
static CONNECTIONS_OPENED: Family<Counter> = Family::counter(
    "coredns_proxy_conn_cache_misses_total",
    "Queries for which a socket was opened.",
    &["proxy_name", "to", "proto"],
);

static FORMER_REQUESTS: Family<Counter> = Family::counter(
    "coredns_forward_requests_total",
    "Queries that an upstream answered.",
    &["to"],
);
static FORMER_RESPONSES: Family<Counter> = Family::counter(
    "coredns_forward_responses_total",
    "Replies from an upstream, by code.",
    &["rcode", "to"],
);
static FORMER_DURATION: Family<Histogram> = Family::histogram(
    "coredns_forward_request_duration_seconds",
    "The time that an upstream took to reply.",
    &["to", "rcode"],
    &TIME_BUCKETS,
);
static FORMER_CHECK_FAILURES: Family<Counter> = Family::counter(
    "coredns_forward_healthcheck_failures_total",
    "Health checks that an upstream failed.",
    &["to"],
);
static FORMER_CONNECTIONS_REUSED: Family<Counter> = Family::counter(
    "coredns_forward_conn_cache_hits_total",
    "Queries sent on a socket that was already open.",
    &["to", "proto"],
);
static FORMER_CONNECTIONS_OPENED: Family<Counter> = Family::counter(
    "coredns_forward_conn_cache_misses_total",
    "Queries for which a socket was opened.",
    &["to", "proto"],
);

pub static UP: Family<Gauge> =
    Family::gauge("unloop_upstream_up", "0 while an upstream is down, else 1.", &["zone", "to"]);
pub static LOOPING: Family<Gauge> = Family::gauge(
    "unloop_upstream_looping",
    "1 while an upstream sends a zone's queries back, else 0.",
    &["zone", "to"],
);
pub static LOOPS_DETECTED: Family<Counter> =
    Family::counter("unloop_loops_detected_total", "Forwarding loops proved.", &["zone", "to"]);
pub static OVERRIDE_INFO: Info = Info {
    name: "unloop_override_info",
    help: "The digest of the override in force, or none.",
    labels: &["digest"],
};
pub static CLUSTER_OVERRIDE_INFO: Info = Info {
    name: "unloop_cluster_override_info",
    help: "The digest of the cluster's override as this node has it, none, or unknown.",
    labels: &["digest"],
};
pub static OVERRIDE_BROKEN: Family<Gauge> =
    Family::gauge("unloop_override_broken", "1 while the override is broken, else 0.", &[]);

static ALL_DOWN: Family<Counter> = Family::counter(
    "coredns_forward_healthcheck_broken_total",
    "Queries that found every upstream down.",
    &[],
);
static REJECTED: Family<Counter> = Family::counter(
    "coredns_forward_max_concurrent_rejects_total",
    "Queries refused by max_concurrent.",
    &[],
);
static PROBES: Family<Counter> =
    Family::counter("unloop_probes_sent_total", "Loop probes sent.", &[]);
static HEDGED: Family<Counter> = Family::counter(
    "unloop_hedged_queries_total",
    "Queries sent while an earlier try was still pending.",
    &[],
);
static SHED: Family<Counter> = Family::counter(
    "unloop_shed_queries_total",
    "Misses refused for lack of room, or by max_qps.",
    &[],
);

/// The counters without labels, which all routes add to.
#[derive(Clone)]
pub struct Totals {
    pub all_down: Arc<Counter>,
    pub rejected: Arc<Counter>,
    pub probes: Arc<Counter>,
    pub hedged: Arc<Counter>,
    pub shed: Arc<Counter>,
}

impl Totals {
    /// Exports each counter, as 0 if it is new.
    pub fn new(registry: &Registry) -> Self {
        let counters =
            [&ALL_DOWN, &REJECTED, &PROBES, &HEDGED, &SHED].map(|it| it.with(registry, &[]));
        counters.iter().for_each(|counter| counter.add(0));
        let [all_down, rejected, probes, hedged, shed] = counters;
        Self { all_down, rejected, probes, hedged, shed }
    }
}

/// Stops exporting the series of every upstream but these.
pub fn keep_only(registry: &Registry, upstreams: &HashSet<&str>) {
    let is_kept = |to: &str| upstreams.contains(to);
    for family in [
        &CHECK_FAILURES,
        &CONNECTIONS_REUSED,
        &CONNECTIONS_OPENED,
        &FORMER_REQUESTS,
        &FORMER_RESPONSES,
        &FORMER_CHECK_FAILURES,
        &FORMER_CONNECTIONS_REUSED,
        &FORMER_CONNECTIONS_OPENED,
        &LOOPS_DETECTED,
    ] {
        family.retain(registry, "to", is_kept);
    }
    [&DURATION, &FORMER_DURATION].iter().for_each(|family| family.retain(registry, "to", is_kept));
    LOOPING.retain(registry, "to", is_kept);
}

/// The kinds of socket, as the `proto` label names them.
#[derive(Clone, Copy)]
pub enum SocketKind {
    Udp,
    Tcp,
    Tls,
}

/// One upstream's series. Each is looked up once, when it is first needed.
pub struct UpstreamMetrics {
    pub registry: Registry,
    to: String,
    /// By the four bits of the reply code that the header has.
    replies: [OnceLock<Box<ReplySeries>>; 16],
    /// By kind, then by whether the socket was reused.
    sockets: [[OnceLock<[Arc<Counter>; 2]>; 2]; 3],
}

struct ReplySeries {
    durations: [Arc<Histogram>; 2],
    counts: [Arc<Counter>; 2],
}

impl UpstreamMetrics {
    pub fn new(registry: &Registry, to: String) -> Self {
        Self {
            registry: registry.clone(),
            to,
            replies: Default::default(),
            sockets: Default::default(),
        }
    }

    /// The value of the `to` label.
    pub fn to(&self) -> &str {
        &self.to
    }

    pub fn replied(&self, rcode: Rcode, took: Duration) {
        let series = self.replies[usize::from(rcode.0 & 0xf)].get_or_init(|| {
            let (to, rcode) = (self.to(), &*Rcode(rcode.0 & 0xf).to_string());
            Box::new(ReplySeries {
                durations: [
                    DURATION.with(&self.registry, &[PROXY_NAME, to, rcode]),
                    FORMER_DURATION.with(&self.registry, &[to, rcode]),
                ],
                counts: [
                    FORMER_REQUESTS.with(&self.registry, &[to]),
                    FORMER_RESPONSES.with(&self.registry, &[rcode, to]),
                ],
            })
        });
        series.durations.iter().for_each(|histogram| histogram.observe_duration(took));
        series.counts.iter().for_each(|counter| counter.inc());
    }

    pub fn sent(&self, kind: SocketKind, reused: bool) {
        let series = self.sockets[kind as usize][usize::from(reused)].get_or_init(|| {
            let proto = ["udp", "tcp", "tcp-tls"][kind as usize];
            let (present, former) = match reused {
                true => (&CONNECTIONS_REUSED, &FORMER_CONNECTIONS_REUSED),
                false => (&CONNECTIONS_OPENED, &FORMER_CONNECTIONS_OPENED),
            };
            [
                present.with(&self.registry, &[PROXY_NAME, self.to(), proto]),
                former.with(&self.registry, &[self.to(), proto]),
            ]
        });
        series.iter().for_each(|counter| counter.inc());
    }

    pub fn check_failed(&self) {
        CHECK_FAILURES.with(&self.registry, &[PROXY_NAME, self.to()]).inc();
        FORMER_CHECK_FAILURES.with(&self.registry, &[self.to()]).inc();
    }
}
