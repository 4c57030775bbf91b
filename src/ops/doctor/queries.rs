//! The DNS queries that `doctor` sends. They go only to this host and to servers that it or its
//! cluster uses.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use futures_util::future::{join, join_all};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Builder, Runtime};

use super::resolvers::Nameserver;
use crate::dns::lookup;
pub(super) use crate::dns::lookup::Protocol;
use crate::dns::wire::{Message, Name, Rcode, RecordType, Section, bare_error, build_query};
use crate::ops::discovery::{Fact, RunningPod, Unavailable, listed};

/// As long as CoreDNS waits for its only upstream.
const QUERY_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct DnsClient {
    runtime: Runtime,
    /// The network namespace that queries leave from, unless it is this process's.
    network: Option<File>,
}

/// The result of querying a server. It displays as a phrase to follow the server's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Addresses(BTreeSet<IpAddr>),
    NoAddress,
    NoSuchName,
    Failure(Rcode),
    /// REFUSED without the question: the server refuses every query from this host.
    AccessDenied,
    /// The address replies that nothing listens there.
    PortClosed,
    NoReply(String),
}

impl DnsClient {
    pub fn new() -> Fact<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self { runtime: runtime.map_err(Unavailable::new)?, network: None })
    }

    /// A client whose queries take the same way as a pod's.
    pub fn in_pod(pod: &RunningPod) -> Fact<Self> {
        let denied =
            |error| Unavailable::new(format!("cannot enter the network of {pod}: {error}"));
        let network = pod.network.as_ref().map(File::open).transpose().map_err(denied)?;
        let client = Self { network, ..Self::new()? };
        client.run(async {}).map_err(denied)?;
        Ok(client)
    }

    /// Runs on a thread of its own, so that only that thread changes its namespace.
    fn run<T: Send>(&self, work: impl Future<Output = T> + Send) -> std::io::Result<T> {
        let enter_and_run = || {
            if let Some(network) = &self.network {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            }
            Ok(self.runtime.block_on(work))
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .spawn_scoped(scope, enter_and_run)?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn all(&self, queries: Vec<impl Future<Output = Outcome> + Send>) -> Vec<Outcome> {
        let count = queries.len();
        let outcomes = self.run(join_all(queries));
        outcomes.unwrap_or_else(|error| vec![Outcome::NoReply(error.to_string()); count])
    }

    /// Asks each server for the A and AAAA records of its name, all at once.
    pub fn resolve<'a>(
        &self,
        questions: impl IntoIterator<Item = (&'a Nameserver, &'a Name)>,
    ) -> Vec<Outcome> {
        let both = |(server, name)| async move {
            let of_type = |qtype| ask(server, name, qtype, Protocol::Udp);
            match join(of_type(RecordType::A), of_type(RecordType::AAAA)).await {
                (Outcome::Addresses(v4), Outcome::Addresses(v6)) => Outcome::Addresses(&v4 | &v6),
                (_, v6 @ Outcome::Addresses(_)) => v6,
                (v4, _) => v4,
            }
        };
        self.all(questions.into_iter().map(both).collect())
    }

    /// Sends each server the query of CoreDNS's health check, all at once.
    pub fn health_check<'a>(
        &self,
        servers: impl IntoIterator<Item = &'a Nameserver>,
        protocol: Protocol,
    ) -> Vec<Outcome> {
        let root = Name::root();
        self.all(servers.into_iter().map(|it| ask(it, &root, RecordType::NS, protocol)).collect())
    }
}

/// A name under `domain` that does not exist, and that no cache has seen.
pub(super) fn made_up_name(domain: &Name) -> Option<Name> {
    let label = format!("no-such-name-{:08x}", rand::random::<u32>());
    domain.as_ref().child(label.as_bytes()).ok()
}

/// A made-up name that only a resolver for the whole internet can deny.
pub(super) fn made_up_public_name() -> Name {
    "com".parse().ok().and_then(|com| made_up_name(&com)).unwrap_or_else(Name::root)
}

async fn ask(server: &Nameserver, name: &Name, qtype: RecordType, protocol: Protocol) -> Outcome {
    let query = build_query(name.as_ref(), qtype);
    let asking = async {
        lookup::ask_over(protocol, server.endpoint.socket_address()?, &query, QUERY_TIMEOUT).await
    };
    let reply = asking.await;
    if reply.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused) {
        return Outcome::PortClosed;
    }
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
        !matches!(self, Self::PortClosed | Self::NoReply(_))
    }

    /// Whether it says what the name is, or is not.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Addresses(_) | Self::NoAddress | Self::NoSuchName)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::AccessDenied | Self::Failure(Rcode::REFUSED))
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
            Self::PortClosed => f.write_str("does not answer: connection refused"),
            Self::NoReply(why) => write!(f, "does not answer: {why}"),
        }
    }
}

/// What each server said, as one sentence.
pub(super) fn evidence(servers: &[Nameserver], outcomes: &[Outcome]) -> String {
    let said = servers.iter().zip(outcomes).map(|(server, outcome)| format!("{server} {outcome}"));
    said.collect::<Vec<_>>().join("; ")
}
