//! `acl`: allows or denies queries by zone, type and client address.

use std::net::IpAddr;
use std::sync::Arc;

use ahash::AHashMap;
use ipnet::IpNet;

use super::Setup;
use super::common::lowered;
use crate::chain::{Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{ExtendedError, Name, Rcode, RecordType, Reply};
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
const BLOCKED_ERROR: ExtendedError<'_> = ExtendedError { code: 15, text: "" };
const FILTERED_ERROR: ExtendedError<'_> = ExtendedError { code: 17, text: "" };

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
    let mut rules = Vec::new();
    for directive in directives {
        let zones = setup.zones_or_default(&directive.args)?;
        let counters = |zone: &Name| {
            let (zone, families) = (zone.to_string(), [&BLOCKED, &FILTERED, &DROPPED]);
            let of = |server| families.map(|it| it.with(setup.metrics, &[server, &zone, ""]));
            servers.iter().copied().map(of).collect()
        };
        rules.push(AclRule {
            policies: directive.options.iter().map(AclPolicy::parse).collect::<Result<_, _>>()?,
            denials: zones.iter().map(|zone| (zone.clone(), counters(zone))).collect(),
            zones: zones.into(),
        });
    }
    let server_zones = setup.server_zones.iter().map(|server_zone| ZoneCounts {
        server: servers.partition_point(|&server| server < server_zone.server.as_str()),
        allowed: ALLOWED.with(setup.metrics, &[&server_zone.server, ""]),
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
}

/// One line of an `acl` block. `None` means allow, every type or every client, respectively.
struct AclPolicy {
    denial: Option<Denial>,
    types: Option<Vec<RecordType>>,
    /// Sorted, and without overlaps.
    networks: Option<Vec<IpNet>>,
}

impl AclPolicy {
    fn parse(line: &Directive) -> Result<Self, Diagnostic> {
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
        let networks = some_or_all(&networks, parse_network)?;
        Ok(Self { denial, types, networks: networks.as_ref().map(IpNet::aggregate) })
    }

    fn matches(&self, qtype: RecordType, client: IpAddr) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&qtype))
            && self.networks.as_ref().is_none_or(|networks| {
                let candidate = networks.partition_point(|network| network.broadcast() < client);
                networks.get(candidate).is_some_and(|network| network.contains(&client))
            })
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

pub(super) fn parse_network(word: &Token) -> Result<IpNet, Diagnostic> {
    match word.as_str().parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical().into()),
        Err(_) => word.parse("an address or a network"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_found_among_overlapping_networks_of_both_families() {
        let networks = ["2001:db8::/32", "10.1.2.3/16", "10.0.0.0/8", "192.0.2.7/32"];
        let networks = IpNet::aggregate(&networks.map(|text| text.parse().unwrap()).to_vec());
        let policy = AclPolicy { denial: None, types: None, networks: Some(networks) };
        let matches = |client: &str| policy.matches(RecordType::A, client.parse().unwrap());
        for inside in ["10.0.0.0", "10.255.255.255", "192.0.2.7", "2001:db8::1"] {
            assert!(matches(inside), "{inside}");
        }
        for outside in ["9.255.255.255", "11.0.0.0", "192.0.2.8", "::1", "2001:db9::"] {
            assert!(!matches(outside), "{outside}");
        }
    }
}
