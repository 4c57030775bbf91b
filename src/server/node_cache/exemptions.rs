//! The rules that exempt the local addresses' DNS packets from connection tracking.
//!
//! They are in a table that the kernel removes when the process ends, however it ends. Each process
//! has its own, so two can overlap.
//!
//! An exempt query goes through the node's input hook, and no longer through its forward hook. A
//! firewall or a NetworkPolicy may drop it there, and no table can overrule another's drop. So the
//! clients are recorded before and after every other chain. One whose packets go in and do not come
//! out is left to kube-proxy, as it was before unloop ran.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use super::nftables::End::{self, Destination, Source};
use super::nftables::{Family, Hook, Table, Term};

const TCP: u8 = libc::IPPROTO_TCP as u8;
const UDP: u8 = libc::IPPROTO_UDP as u8;
/// That of iptables's `raw` table, which comes before connection tracking.
const FIRST: i32 = -300;
const LAST: i32 = i32::MAX - 1;

/// The set of the clients that are left to kube-proxy.
const BYPASSING: &str = "bypassing";
/// After this, a client is tried again. Its address may be another pod's by then.
const BYPASS_TIME: Duration = Duration::from_secs(600);
/// It spans at least two checks.
const RECORD_TIME: Duration = Duration::from_secs(2);
const MAX_CLIENTS: u32 = 1024;

/// A hook that is watched for drops. `before` and `after` each name a chain and its set.
struct Watch {
    hook: Hook,
    /// Which end of a packet the client is.
    client: End,
    before: &'static str,
    after: &'static str,
}

const WATCHES: [Watch; 2] = [
    Watch { hook: Hook::Input, client: Source, before: "queries_in", after: "queries_passed" },
    Watch {
        hook: Hook::Output,
        client: Destination,
        before: "replies_in",
        after: "replies_passed",
    },
];
/// The chains for queries from pods and from the node itself.
const QUERY_CHAINS: [(&str, Hook); 2] =
    [("prerouting", Hook::Prerouting), ("output", Hook::Output)];
const REPLY_CHAIN: &str = "replies";

#[derive(Clone, Copy)]
pub struct Ports {
    pub dns: u16,
    pub health: u16,
}

/// Those of one address family.
pub struct Exemptions {
    table: Table,
    ports: Ports,
    intercepted: Vec<IpAddr>,
    /// The addresses whose replies are exempt, which they stay. A tracked reply would leave an entry
    /// that keeps kube-proxy from translating the client's next query from the same port.
    replying: Vec<IpAddr>,
    /// The clients whose packets seemed to be dropped at the last check.
    suspects: HashSet<IpAddr>,
    pub bypassing: BTreeSet<IpAddr>,
}

impl Exemptions {
    pub fn new(family: Family, ports: Ports) -> io::Result<Self> {
        let table = Table::create(family, format!("unloop-{:08x}", rand::random::<u32>()))?;
        let mut changes = vec![
            table.add_set(BYPASSING, MAX_CLIENTS, BYPASS_TIME),
            table.add_chain(REPLY_CHAIN, Hook::Output, FIRST),
        ];
        changes.extend(QUERY_CHAINS.map(|(name, hook)| table.add_chain(name, hook, FIRST)));
        for Watch { hook, before, after, .. } in WATCHES {
            changes.extend([
                table.add_set(before, MAX_CLIENTS, RECORD_TIME),
                // It is far larger, so that no client is missing from it for lack of room.
                table.add_set(after, 16 * MAX_CLIENTS, RECORD_TIME),
                table.add_chain(before, hook, FIRST),
                table.add_chain(after, hook, LAST),
            ]);
        }
        table.commit(changes)?;
        let (intercepted, replying, suspects, bypassing) = Default::default();
        Ok(Self { table, ports, intercepted, replying, suspects, bypassing })
    }

    /// Intercepts the queries to these addresses, and to no others.
    pub fn set(&mut self, addresses: &[IpAddr]) -> io::Result<()> {
        if addresses == self.intercepted {
            return Ok(());
        }
        let (table, Ports { dns, health }) = (&self.table, self.ports);
        let mut changes = Vec::from(QUERY_CHAINS.map(|(name, _)| table.flush_chain(name)));
        let packets = |server: End, ip, protocol, port, rest: &[Term]| {
            let start =
                [Term::Address(server, ip), Term::Protocol(protocol), Term::Port(server, port)];
            [&start, rest].concat()
        };
        let untrack = |server: End, ip| {
            let rest = [Term::AddressNotIn(server.other(), BYPASSING), Term::Untrack];
            // A full table of connections must not fail the kubelet's probe either.
            [(UDP, dns), (TCP, dns), (TCP, health)]
                .map(|(protocol, port)| packets(server, ip, protocol, port, &rest))
        };
        for &ip in addresses {
            for (chain, _) in QUERY_CHAINS {
                changes.extend(untrack(Destination, ip).map(|rule| table.add_rule(chain, &rule)));
            }
        }
        let mut new = addresses.to_vec();
        new.retain(|ip| !self.replying.contains(ip));
        for &ip in &new {
            changes.extend(untrack(Source, ip).map(|rule| table.add_rule(REPLY_CHAIN, &rule)));
            for Watch { client, before, after, .. } in WATCHES {
                for (name, protocol) in [(before, UDP), (before, TCP), (after, UDP), (after, TCP)] {
                    let rule =
                        packets(client.other(), ip, protocol, dns, &[Term::Record(client, name)]);
                    changes.push(table.add_rule(name, &rule));
                }
            }
        }
        table.commit(changes)?;
        self.replying.extend(new);
        self.intercepted = addresses.to_vec();
        Ok(())
    }

    /// Leaves to kube-proxy each client whose packets were being dropped at this check and the last.
    /// One check alone may fall between the two records of a packet.
    pub fn check_firewall(&mut self) -> io::Result<()> {
        let mut dropped = HashSet::new();
        for Watch { before, after, .. } in WATCHES {
            let entered = self.table.elements(before)?;
            if !entered.is_empty() {
                let passed = HashSet::<IpAddr>::from_iter(self.table.elements(after)?);
                dropped.extend(entered.into_iter().filter(|ip| !passed.contains(ip)));
            }
        }
        let mut new = Vec::from_iter(dropped.intersection(&self.suspects).copied());
        new.retain(|ip| !self.bypassing.contains(ip));
        new.truncate((MAX_CLIENTS as usize).saturating_sub(self.bypassing.len()));
        self.suspects = dropped;
        if !new.is_empty() {
            match self.table.commit(vec![self.table.add_elements(BYPASSING, &new)]) {
                // Expired clients take up room until the kernel has collected them.
                Err(error) if error.raw_os_error() == Some(libc::ENFILE) => {}
                outcome => outcome?,
            }
        }
        if !new.is_empty() || !self.bypassing.is_empty() {
            self.bypassing = self.table.elements(BYPASSING)?.into_iter().collect();
        }
        Ok(())
    }
}
