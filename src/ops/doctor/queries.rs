//! The DNS queries that `doctor` sends. They go only to servers that the host's files name.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::runtime::{Builder, Runtime};

use super::resolvers::Nameserver;
use crate::dns::lookup;
use crate::dns::wire::{Message, Name, Rcode, RecordType, Section, bare_error, build_query};
use crate::ops::discovery::{Fact, Unavailable, listed};

/// As long as CoreDNS waits for its only upstream.
const QUERY_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct DnsClient(Runtime);

/// The result of querying a server. It displays as a phrase to follow the server's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Addresses(BTreeSet<IpAddr>),
    NoAddress,
    NoSuchName,
    Failure(Rcode),
    /// REFUSED without the question: the server refuses every query from this host.
    AccessDenied,
    NoReply(String),
}

impl DnsClient {
    pub fn new() -> Fact<Self> {
        Builder::new_current_thread().enable_all().build().map(Self).map_err(Unavailable::new)
    }

    /// Asks each server for the A and AAAA records of its name, all at once.
    pub fn resolve<'a>(
        &self,
        questions: impl IntoIterator<Item = (&'a Nameserver, &'a Name)>,
    ) -> Vec<Outcome> {
        let both = |(server, name)| async move {
            let of_type = |qtype| ask(server, name, qtype);
            match join(of_type(RecordType::A), of_type(RecordType::AAAA)).await {
                (Outcome::Addresses(v4), Outcome::Addresses(v6)) => Outcome::Addresses(&v4 | &v6),
                (_, v6 @ Outcome::Addresses(_)) => v6,
                (v4, _) => v4,
            }
        };
        self.0.block_on(join_all(questions.into_iter().map(both)))
    }

    /// Sends each server the query of CoreDNS's health check, all at once.
    pub fn health_check<'a>(
        &self,
        servers: impl IntoIterator<Item = &'a Nameserver>,
    ) -> Vec<Outcome> {
        let root = Name::root();
        self.0.block_on(join_all(servers.into_iter().map(|it| ask(it, &root, RecordType::NS))))
    }
}

async fn ask(server: &Nameserver, name: &Name, qtype: RecordType) -> Outcome {
    let query = build_query(name.as_ref(), qtype);
    let reply =
        async { lookup::ask(server.endpoint.socket_address()?, &query, QUERY_TIMEOUT).await }.await;
    reply.map_or_else(|error| Outcome::NoReply(error.to_string()), |reply| Outcome::of(&reply))
}

impl Outcome {
    fn of(reply: &[u8]) -> Self {
        match bare_error(reply) {
            Some(Rcode::REFUSED) => return Self::AccessDenied,
            Some(other) => return Self::Failure(other),
            None => {}
        }
        let Ok(message) = Message::parse(reply) else {
            return Self::NoReply("its reply is malformed".to_owned());
        };
        let answers = message.records().filter(|record| record.section == Section::Answer);
        let addresses: BTreeSet<_> = answers
            .filter_map(|record| match (record.rtype, &reply[record.rdata()]) {
                (RecordType::A, data) => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
                (RecordType::AAAA, data) => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
                _ => None,
            })
            .collect();
        match message.rcode() {
            Rcode::NOERROR if addresses.is_empty() => Self::NoAddress,
            Rcode::NOERROR => Self::Addresses(addresses),
            Rcode::NXDOMAIN => Self::NoSuchName,
            other => Self::Failure(other),
        }
    }

    pub fn has_address(&self) -> bool {
        matches!(self, Self::Addresses(_))
    }

    pub fn is_reply(&self) -> bool {
        !matches!(self, Self::NoReply(_))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Addresses(addresses) => write!(f, "answers {}", listed(addresses)),
            Self::NoAddress => f.write_str("answers NOERROR with no address"),
            Self::NoSuchName => f.write_str("answers NXDOMAIN"),
            Self::Failure(rcode) => write!(f, "answers {rcode}"),
            Self::AccessDenied => f.write_str("refuses this host, whatever it asks (REFUSED)"),
            Self::NoReply(why) => write!(f, "does not answer: {why}"),
        }
    }
}

/// What each server said, as one sentence.
pub(super) fn evidence(servers: &[Nameserver], outcomes: &[Outcome]) -> String {
    let said = servers.iter().zip(outcomes).map(|(server, outcome)| format!("{server} {outcome}"));
    said.collect::<Vec<_>>().join("; ")
}
