//! Counts as rates and shares. These are the fields of `unloop top --json`.

use std::net::IpAddr;

use serde::Serialize;

use super::pods::ByAddress;
use crate::ops::discovery::Fact;
use crate::server::top::{Sample, SlowReply};

const MAX_ROWS: usize = 100;

#[derive(Serialize)]
pub struct Report {
    pub seconds: f64,
    pub queries: u64,
    pub per_second: f64,
    /// `None` if no cache was asked.
    pub hit_ratio: Option<f64>,
    pub failure_share: f64,
    pub search_miss_share: f64,
    pub all_clients_are_coredns: bool,
    /// Why pods are not named, although there is a kubeconfig.
    pub pods_error: Option<String>,
    pub clients: Vec<Row<Client>>,
    pub names: Vec<Row<Named>>,
    pub forwarded_domains: Vec<Row<Named>>,
    pub failures: Vec<Row<Failure>>,
    pub slow: Vec<SlowReply>,
}

#[derive(Serialize)]
pub struct Row<T> {
    #[serde(flatten)]
    pub key: T,
    pub queries: u64,
    pub per_second: f64,
    /// Of all queries.
    pub share: f64,
}

#[derive(Serialize)]
pub struct Client {
    pub address: IpAddr,
    pub pod: Option<String>,
}

#[derive(Serialize)]
pub struct Named {
    pub name: String,
}

#[derive(Serialize)]
pub struct Failure {
    pub name: String,
    pub rcode: String,
}

/// What counts are divided by.
#[derive(Clone, Copy)]
struct Whole {
    seconds: f64,
    queries: u64,
}

impl Report {
    pub fn new(sum: Sample, pods: Option<&Fact<ByAddress>>) -> Self {
        let whole = Whole { seconds: sum.seconds, queries: sum.queries };
        let pod = |address| pods?.as_ref().ok()?.get(&address);
        let is_coredns = |&(address, _): &_| pod(address).is_some_and(|pod| pod.is_cluster_dns);
        let lookups = sum.cache_hits + sum.cache_misses;
        Self {
            seconds: rounded(sum.seconds),
            queries: sum.queries,
            per_second: whole.rate(sum.queries),
            hit_ratio: (lookups > 0).then(|| rounded(sum.cache_hits as f64 / lookups as f64)),
            failure_share: whole.share(sum.failed),
            search_miss_share: whole.share(sum.search_misses),
            all_clients_are_coredns: !sum.clients.is_empty() && sum.clients.iter().all(is_coredns),
            pods_error: pods.and_then(|pods| pods.as_ref().err()).map(ToString::to_string),
            clients: whole.rows(sum.clients, |address| Client {
                address,
                pod: pod(address).map(|pod| pod.name.clone()),
            }),
            names: whole.rows(sum.names, |name| Named { name }),
            forwarded_domains: whole.rows(sum.domains, |name| Named { name }),
            failures: whole.rows(sum.failures, |(name, rcode)| Failure { name, rcode }),
            slow: sum.slow,
        }
    }
}

impl Whole {
    fn rate(self, count: u64) -> f64 {
        if self.seconds > 0.0 { rounded(count as f64 / self.seconds) } else { 0.0 }
    }

    /// A reply may be counted although its query came just before counting began.
    fn share(self, count: u64) -> f64 {
        rounded(count as f64 / self.queries.max(count).max(1) as f64)
    }

    fn rows<K, T>(self, counts: Vec<(K, u64)>, key: impl Fn(K) -> T) -> Vec<Row<T>> {
        let row = |(raw, queries)| Row {
            key: key(raw),
            queries,
            per_second: self.rate(queries),
            share: self.share(queries),
        };
        counts.into_iter().take(MAX_ROWS).map(row).collect()
    }
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e4).round() / 1e4
}
