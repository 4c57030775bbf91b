//! `acl`: allows or denies queries by zone, type and client address.

mod networks;

use std::net::IpAddr;
use std::sync::Arc;

use ahash::AHashMap;
use ipnet::IpNet;

pub use self::networks::private_networks;
use self::networks::{Attached, Networks};
use super::Setup;
use super::common::lowered;
use crate::chain::{ClientRule, ClientSet, Plugin, Request, SetsTerms, Skipping, Step, Terms};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{ErrorCode, ExtendedError, Name, Rcode, RecordType, Reply};
use crate::support::metrics::{Counter, Family};

const DENIAL_LABELS: &[&str] = &["server", "zone", "view"];

static ALLOWED: Family<Counter> = Family::counter(
    "coredns_acl_allowed_requests_total",
    "Queries that were let in.",
    &["server", "view"],
);
static BLOCKED: Family<Counter> = Family::counter(
    "coredns_acl_blocked_requests_total",
    "Queries that were refused.",
    DENIAL_LABELS,
);
static FILTERED: Family<Counter> = Family::counter(
    "coredns_acl_filtered_requests_total",
    "Queries that were given an empty answer.",
    DENIAL_LABELS,
);
static DROPPED: Family<Counter> = Family::counter(
    "coredns_acl_dropped_requests_total",
    "Queries that were given no reply.",
    DENIAL_LABELS,
);

/// The codes of RFC 8914.
const BLOCKED_ERROR: ExtendedError<'_> = ErrorCode::BLOCKED.saying("");
const FILTERED_ERROR: ExtendedError<'_> = ErrorCode::FILTERED.saying("");

#[derive(Clone, Copy)]
enum Denial {
    Block,
    Filter,
    Drop,
}

const ACTIONS: [(&str, Option<Denial>); 4] = [
    ("allow", None),
    ("block", Some(Denial::Block)),
    ("filter", Some(Denial::Filter)),
    ("drop", Some(Denial::Drop)),
];

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let mut servers: Vec<&str> =
        setup.server_zones.iter().map(|server_zone| server_zone.server.as_str()).collect();
    servers.sort_unstable();
    servers.dedup();
    let (view, mut rules) = (setup.view(), Vec::new());
    for directive in directives {
        let zones = super::common::zones_or(&directive.args, setup.zones)?;
        let policies = directive.options.iter().map(|line| AclPolicy::parse(line, setup));
        let policies = policies.collect::<Result<_, _>>()?;
        let counters = |zone: &Name| {
            let (zone, families) = (zone.to_string(), [&BLOCKED, &FILTERED, &DROPPED]);
            let of = |server| families.map(|it| it.with(setup.metrics, &[server, &zone, view]));
            servers.iter().copied().map(of).collect()
        };
        rules.push(AclRule {
            policies,
            denials: zones.iter().map(|zone| (zone.clone(), counters(zone))).collect(),
            zones: zones.into(),
        });
    }
    let server_zones = setup.server_zones.iter().map(|server_zone| ZoneCounts {
        server: servers.partition_point(|&server| server < server_zone.server.as_str()),
        allowed: ALLOWED.with(setup.metrics, &[&server_zone.server, view]),
    });
    setup.add(Acl { rules, server_zones: server_zones.collect() });
    Ok(())
}

struct Acl {
    rules: Vec<AclRule>,
    server_zones: Vec<ZoneCounts>,
}

struct ZoneCounts {
    /// The index of the server zone's listener in each list of [`AclRule::denials`].
    server: usize,
    allowed: Arc<Counter>,
}

/// One `acl` directive.
struct AclRule {
    zones: Zones,
    policies: Vec<AclPolicy>,
    /// For each zone, each listener's counter for each [`Denial`].
    denials: AHashMap<Name, Vec<[Arc<Counter>; 3]>>,
}

impl Plugin for Acl {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let (query, server_zone) = (request.query, &self.server_zones[request.server_zone.index]);
        let client = request.client.peer.ip();
        let decision = self.rules.iter().find_map(|rule| {
            let zone = rule.zones.longest_match(query.name())?;
            let policy = rule.policies.iter().find(|policy| policy.matches(query.qtype, client))?;
            Some((rule, zone, policy.denial))
        });
        let Some((rule, zone, Some(denial))) = decision else {
            server_zone.allowed.inc();
            return Step::Next;
        };
        rule.denials[zone][server_zone.server][denial as usize].inc();
        let (rcode, error) = match denial {
            Denial::Block => (Rcode::REFUSED, BLOCKED_ERROR),
            Denial::Filter => (Rcode::NOERROR, FILTERED_ERROR),
            Denial::Drop => return Step::Drop,
        };
        Reply::new(reply, query, rcode).opt(Some(error));
        Step::Reply
    }

    fn skipping(&self) -> Skipping<'_> {
        // A network that has just been attached must be denied at once.
        let denies_attached = self.rules.iter().flat_map(|rule| &rule.policies).any(|policy| {
            policy.denial.is_some()
                && policy.clients.as_ref().is_some_and(|it| it.attached.is_some())
        });
        if denies_attached { Skipping::None } else { Skipping::Depends(self) }
    }
}

impl SetsTerms for Acl {
    fn set_terms(&self, request: &Request<'_>, _reply: &[u8], terms: &mut Terms) -> bool {
        let query = request.query;
        let rules = self.rules.iter().filter(|rule| rule.zones.covers(query.name()));
        for policy in rules.flat_map(|rule| &rule.policies).filter(|it| it.has_type(query.qtype)) {
            let rule = |clients| ClientRule { clients, allows: policy.denial.is_none() };
            match &policy.clients {
                None => terms.clients.push(rule(ClientSet::All)),
                Some(Clients { fixed, attached }) => {
                    terms.clients.push(rule(ClientSet::Fixed(fixed.list())));
                    terms.clients.extend(attached.clone().map(|it| rule(ClientSet::Changing(it))));
                }
            }
        }
        true
    }
}

/// One line of an `acl` block. `None` means allow, every type or every client, respectively.
struct AclPolicy {
    denial: Option<Denial>,
    types: Option<Vec<RecordType>>,
    clients: Option<Clients>,
}

struct Clients {
    fixed: Networks,
    attached: Option<Arc<Attached>>,
}

/// One word after `net`.
enum Network {
    Range(IpNet),
    Private,
    Attached,
}

impl Clients {
    fn new(networks: Vec<Network>, setup: &mut Setup<'_>) -> Self {
        let (mut fixed, mut attached) = (Vec::new(), None);
        for network in networks {
            match network {
                Network::Range(range) => fixed.push(range),
                Network::Private => fixed.extend(private_networks()),
                Network::Attached => attached = Some(Attached::follow(setup)),
            }
        }
        Self { fixed: Networks::new(fixed), attached }
    }

    fn contains(&self, client: IpAddr) -> bool {
        self.fixed.contains(client) || self.attached.as_ref().is_some_and(|it| it.contains(client))
    }
}

impl AclPolicy {
    fn parse(line: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        line.no_options()?;
        let denial = lowered(&line.name).choice("action", &ACTIONS)?;
        let (mut types, mut networks) = (Vec::new(), Vec::new());
        let is_keyword = |word: &Token| matches!(lowered(word).as_str(), "type" | "net");
        for clause in line.args.chunk_by(|_, next| !is_keyword(next)) {
            let (keyword, values) = (lowered(&clause[0]), &clause[1..]);
            match keyword.as_str() {
                "type" => types.extend(values),
                "net" => networks.extend(values),
                _ => return Err(keyword.unknown("keyword", &["type", "net"])),
            }
            if values.is_empty() {
                return Err(keyword.error(format!("`{}` needs a value, or `*`", keyword.text)));
            }
        }
        let types = some_or_all(&types, |word| word.parse("a record type"))?;
        let networks = some_or_all(&networks, Network::parse)?;
        Ok(Self { denial, types, clients: networks.map(|networks| Clients::new(networks, setup)) })
    }

    fn matches(&self, qtype: RecordType, client: IpAddr) -> bool {
        self.has_type(qtype) && self.clients.as_ref().is_none_or(|clients| clients.contains(client))
    }

    fn has_type(&self, qtype: RecordType) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&qtype))
    }
}

fn some_or_all<T>(
    words: &[&Token],
    parse: impl Fn(&Token) -> Result<T, Diagnostic>,
) -> Result<Option<Vec<T>>, Diagnostic> {
    if words.is_empty() || words.iter().any(|word| word.as_str() == "*") {
        return Ok(None);
    }
    words.iter().map(|word| parse(word)).collect::<Result<_, _>>().map(Some)
}

impl Network {
    fn parse(word: &Token) -> Result<Self, Diagnostic> {
        match lowered(word).as_str() {
            "private" => Ok(Self::Private),
            "attached" => Ok(Self::Attached),
            _ => parse_network(word).map(Self::Range),
        }
    }
}

pub(super) fn parse_network(word: &Token) -> Result<IpNet, Diagnostic> {
    match word.as_str().parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical().into()),
        Err(_) => word.parse("an address or a network"),
    }
}
