//! The `coredns_dns_*` series of one zone on one listener.

use std::sync::{Arc, OnceLock};

use crate::chain::Client;
use crate::dns::wire::{Message, Protocol, Query, Rcode, RecordType};
use crate::support::metrics::{Counter, Family, Histogram, Registry, SIZE_BUCKETS, TIME_BUCKETS};

static REQUESTS: Family<Counter> = Family::counter(
    "coredns_dns_requests_total",
    "Queries received.",
    &["server", "zone", "view", "proto", "family", "type"],
);
static DO_REQUESTS: Family<Counter> = Family::counter(
    "coredns_dns_do_requests_total",
    "Queries with the DNSSEC OK bit set.",
    &["server", "zone", "view"],
);
static RESPONSES: Family<Counter> = Family::counter(
    "coredns_dns_responses_total",
    "Replies sent.",
    &["server", "zone", "view", "rcode", "plugin"],
);
static DURATION: Family<Histogram> = Family::histogram(
    "coredns_dns_request_duration_seconds",
    "Time from a query to its reply.",
    &["server", "zone", "view"],
    &TIME_BUCKETS,
);
static REQUEST_SIZE: Family<Histogram> = Family::histogram(
    "coredns_dns_request_size_bytes",
    "Size of queries.",
    &["server", "zone", "view", "proto"],
    &SIZE_BUCKETS,
);
static RESPONSE_SIZE: Family<Histogram> = Family::histogram(
    "coredns_dns_response_size_bytes",
    "Size of replies, before any truncation.",
    &["server", "zone", "view", "proto"],
    &SIZE_BUCKETS,
);

/// The types with a label of their own, the commonest first. All the rest are `other`.
const TYPES: [RecordType; 19] = {
    use RecordType as T;
    [
        T::A,
        T::AAAA,
        T::HTTPS,
        T::SRV,
        T::PTR,
        T::TXT,
        T::ANY,
        T::AXFR,
        T::CNAME,
        T::DNSKEY,
        T::DS,
        T::IXFR,
        T::MX,
        T::NS,
        T::NSEC,
        T::NSEC3,
        T::RRSIG,
        T::SOA,
        T::SVCB,
    ]
};
/// Codes above the last assigned one share the label `other`, so that no upstream can add series.
const RCODES: usize = Rcode::BADCOOKIE.0 as usize + 1;
const OTHER: &str = "other";

/// Who made a reply, which decides its `plugin` label.
#[derive(Clone, Copy)]
pub enum Author {
    Plugin,
    Server,
}

/// Looked up by the first query that needs it. After that, counting takes no lock.
type Lazy<S> = OnceLock<Arc<S>>;

#[derive(Default)]
pub struct Traffic {
    registry: Registry,
    server: String,
    zone: String,
    view: String,
    plugin: &'static str,
    protocols: [ByProtocol; 2],
    do_requests: Lazy<Counter>,
    /// By author, then by code.
    responses: [[Lazy<Counter>; RCODES + 1]; 2],
    duration: Lazy<Histogram>,
}

#[derive(Default)]
struct ByProtocol {
    /// By address family, then by type.
    requests: [[Lazy<Counter>; TYPES.len() + 1]; 2],
    request_size: Lazy<Histogram>,
    response_size: Lazy<Histogram>,
}

impl Traffic {
    pub fn new(registry: &Registry, [server, zone, view]: [&str; 3], plugin: &'static str) -> Self {
        Self {
            registry: registry.clone(),
            server: server.to_owned(),
            zone: zone.to_owned(),
            view: view.to_owned(),
            plugin,
            ..Self::default()
        }
    }

    #[inline]
    pub fn count_query(&self, query: &Query<'_>, client: &Client) {
        let (series, proto) = self.by_protocol(client.protocol);
        let family = usize::from(client.peer.is_ipv6());
        let kind = TYPES.iter().position(|&kind| kind == query.qtype).unwrap_or(TYPES.len());
        let requests = series.requests[family][kind].get_or_init(|| {
            let kind = TYPES.get(kind).and_then(|kind| kind.mnemonic()).unwrap_or(OTHER);
            REQUESTS.with(&self.registry, &self.labels(&[proto, ["1", "2"][family], kind]))
        });
        requests.inc();
        let size = series
            .request_size
            .get_or_init(|| REQUEST_SIZE.with(&self.registry, &self.labels(&[proto])));
        size.observe(query.bytes().len() as u64);
        if query.dnssec_ok() {
            self.do_requests
                .get_or_init(|| DO_REQUESTS.with(&self.registry, &self.labels(&[])))
                .inc();
        }
    }

    #[inline]
    pub fn count_reply(&self, reply: &[u8], client: &Client, author: Author) {
        let (series, proto) = self.by_protocol(client.protocol);
        let rcode = Message::rcode_of(reply);
        let index = usize::from(rcode.0).min(RCODES);
        let responses = self.responses[author as usize][index].get_or_init(|| {
            let rcode = if index < RCODES { rcode.to_string() } else { OTHER.to_owned() };
            let plugin = match author {
                Author::Plugin => self.plugin,
                Author::Server => "",
            };
            RESPONSES.with(&self.registry, &self.labels(&[&rcode, plugin]))
        });
        responses.inc();
        let size = series
            .response_size
            .get_or_init(|| RESPONSE_SIZE.with(&self.registry, &self.labels(&[proto])));
        size.observe(reply.len() as u64);
        let duration =
            self.duration.get_or_init(|| DURATION.with(&self.registry, &self.labels(&[])));
        duration.observe_duration(client.waited());
    }

    fn by_protocol(&self, protocol: Protocol) -> (&ByProtocol, &'static str) {
        (&self.protocols[protocol as usize], protocol.as_str())
    }

    /// `server`, `zone` and the empty `view`, then `rest`.
    fn labels<'a>(&'a self, rest: &[&'a str]) -> Vec<&'a str> {
        [&[&*self.server, &self.zone, &self.view], rest].concat()
    }
}
