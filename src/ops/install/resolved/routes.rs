//! From systemd-resolved's scopes to `forward` lines.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use clap::ValueEnum;

use super::{STUB, UNUSED_DOMAIN};
use crate::ops::host::resolved::Scope;
use crate::ops::install::corefile::{can_hold, join};
use crate::ops::install::options::parse_domain;
use crate::upstream::sources::address::{Scheme, Target};

/// What `forward` takes.
const MAX_SERVERS: usize = 15;

#[derive(clap::Args)]
pub struct FollowOptions {
    /// unloop's own address, which is no upstream
    #[arg(long, value_name = "IP")]
    pub listen: IpAddr,
    /// When the links' servers replace the Corefile's upstreams
    #[arg(long, value_name = "WHEN")]
    pub root_zone: RootZone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum RootZone {
    /// The Corefile forwards to systemd-resolved
    Never,
    /// While a link claims every name, as a full tunnel does
    Claimed,
    /// Also whenever systemd-resolved's resolv.conf says too little
    Always,
}

impl fmt::Display for FollowOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let root_zone = self.root_zone.to_possible_value().ok_or(fmt::Error)?;
        write!(f, "--listen {} --root-zone {}", self.listen, root_zone.get_name())
    }
}

pub(super) struct Host {
    pub scopes: Vec<Scope>,
    /// The links that have a default IP route.
    pub uplinks: Vec<String>,
    pub has_stub: bool,
}

impl Host {
    pub fn routes(mut self, options: &FollowOptions) -> String {
        for scope in &mut self.scopes {
            scope.servers.retain(|server| {
                let text = server.to_string();
                server.ip != options.listen && can_hold(&text) && text.parse::<Target>().is_ok()
            });
        }
        self.scopes.retain(|scope| !scope.servers.is_empty());
        let claims_root = |scope: &&Scope| {
            let has_root = scope.domains.iter().any(|domain| domain.name == ".");
            has_root && scope.link.is_some() && self.scopes.len() > 1
        };
        let claimants: Vec<_> = self.scopes.iter().filter(claims_root).collect();
        let mut text = "# Written by unloop-resolved.service.\n".to_owned();
        text += &self.domains(!claimants.is_empty());

        let defaults: Vec<_> = self.scopes.iter().filter(|scope| scope.is_default_route).collect();
        let has_tls = defaults.iter().flat_map(|it| &it.servers).any(|it| it.scheme == Scheme::Tls);
        let for_root = match options.root_zone {
            RootZone::Always if claimants.is_empty() && (defaults.len() > 1 || has_tls) => defaults,
            RootZone::Always | RootZone::Claimed => claimants,
            RootZone::Never => Vec::new(),
        };
        // systemd-resolved asks them all, so a name that one of them knows is found.
        for first in 0..for_root.len() {
            let next = if first + 1 < for_root.len() { "    next NXDOMAIN\n" } else { "" };
            text += &stanza(".", &servers(&for_root[first..]), next);
        }
        text
    }

    fn domains(&self, is_root_claimed: bool) -> String {
        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        for scope in &self.scopes {
            // A lease's search domains say nothing of routing, so the override applies to them.
            let is_usual = !is_root_claimed
                && scope.link.as_ref().is_none_or(|link| self.uplinks.contains(link));
            let routed = scope.domains.iter().filter(|domain| domain.only_routes || !is_usual);
            for zone in routed.flat_map(|domain| parse_domain(&domain.name)) {
                by_zone.entry((zone.len(), zone)).or_default().push(scope);
            }
        }
        by_zone.retain(|(_, zone), _| zone != UNUSED_DOMAIN);
        // The first stanza that matches wins, so the longest zone goes first.
        let stanzas = by_zone.iter().rev().map(|((_, zone), scopes)| match self.has_stub {
            true => format!("forward {zone} {STUB}\n"),
            false => stanza(zone, &servers(scopes), ""),
        });
        stanzas.collect()
    }
}

fn servers(scopes: &[&Scope]) -> String {
    join(scopes.iter().flat_map(|scope| &scope.servers).take(MAX_SERVERS))
}

fn stanza(zone: &str, servers: &str, more: &str) -> String {
    format!(
        "forward {zone} {servers} {{\n    policy sequential\n    failover SERVFAIL REFUSED\n{more}}}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::host::resolved::Domain;
    use crate::upstream::sources::address::Endpoint;

    fn scope(link: Option<&str>, server: &str, domains: &str) -> Scope {
        let domain = |word: &str| Domain {
            name: word.trim_start_matches('~').to_owned(),
            only_routes: word.starts_with('~'),
        };
        Scope {
            link: link.map(str::to_owned),
            servers: vec![Endpoint::plain((server.parse::<IpAddr>().unwrap(), 53).into())],
            domains: domains.split(' ').map(domain).collect(),
            is_default_route: !domains.contains('~'),
            features: Vec::new(),
        }
    }

    /// The stanzas' first lines and their `next`, on a host with a VPN that has these domains.
    fn routes(domains: &str, root_zone: RootZone, has_stub: bool) -> String {
        let scopes = vec![
            scope(None, "169.254.53.53", "~."),
            scope(Some("eth0"), "10.0.0.1", "lan"),
            scope(Some("tun0"), "10.8.0.1", domains),
        ];
        let options = FollowOptions { listen: [169, 254, 53, 53].into(), root_zone };
        let text = Host { scopes, uplinks: vec!["eth0".into()], has_stub }.routes(&options);
        let lines = text.lines().filter(|it| it.starts_with("forward") || it.contains("next"));
        join(lines.map(|line| line.trim_matches([' ', '{'])))
    }

    #[test]
    fn domains_go_longest_first_and_only_plain_ones() {
        let domains = "~corp ~a.corp ~x{$HOME}";
        let by_stub = "forward a.corp 127.0.0.53 forward corp 127.0.0.53";
        assert_eq!(routes(domains, RootZone::Always, true), by_stub);
        assert_eq!(routes(domains, RootZone::Always, false), by_stub.replace(STUB, "10.8.0.1:53"));
    }

    #[test]
    fn the_root_follows_the_links_only_where_the_corefile_allows() {
        let tunnel = "forward lan 127.0.0.53 forward . 10.8.0.1:53";
        assert_eq!(routes("~.", RootZone::Claimed, true), tunnel);
        assert_eq!(routes("~.", RootZone::Never, true), "forward lan 127.0.0.53");
        assert_eq!(routes("corp", RootZone::Claimed, true), "forward corp 127.0.0.53");
        assert_eq!(
            routes("corp", RootZone::Always, true),
            "forward corp 127.0.0.53 forward . 10.0.0.1:53 10.8.0.1:53 next NXDOMAIN \
             forward . 10.8.0.1:53"
        );
    }
}
