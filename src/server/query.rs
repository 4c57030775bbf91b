//! The daemon's side of `unloop query`: a traced query through a listener's own chain.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::worker::WorkerPool;
use crate::chain::{Client, Listener};
use crate::config::Config;
use crate::dns::record_text::{RecordText, escaped};
use crate::dns::wire::{
    ExtendedError, Flag, Message, Name, Protocol, Query, RecordType, SAFE_UDP_SIZE, Section,
    build_query, header, push_opt,
};
use crate::trace::{self, CacheResult, TimedEvent, Trace};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub name: String,
    pub qtype: u16,
    pub client: Option<IpAddr>,
    /// Narrows the choice of a listener.
    pub port: Option<u16>,
    pub tcp: bool,
    pub no_cache: bool,
}

/// These are the fields of `unloop query --json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    pub client: IpAddr,
    pub protocol: String,
    pub listener: String,
    /// That of the block which took the query.
    pub view: Option<String>,
    /// `None` if the query was dropped.
    pub rcode: Option<String>,
    pub truncated: bool,
    pub answers: Vec<RecordText>,
    pub authorities: Vec<RecordText>,
    pub extended_errors: Vec<ErrorText>,
    pub cache: CacheResult,
    pub upstream: Option<String>,
    pub source: Option<String>,
    pub took_ms: f64,
    pub steps: Vec<TimedEvent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorText {
    pub code: u16,
    pub name: Option<String>,
    pub text: String,
}

pub(super) fn resolve(
    question: &Question,
    config: &Config,
    pool: WorkerPool,
) -> impl Future<Output = Result<Report, String>> + use<> {
    let (question, listeners) = (question.clone(), config.listeners.clone());
    async move {
        let name = question.name.parse::<Name>().map_err(|error| error.to_string())?;
        let qtype = RecordType(question.qtype);
        let mut packet = build_query(name.as_ref(), qtype);
        header::set_id(&mut packet, rand::random());
        push_opt(&mut packet, SAFE_UDP_SIZE, false, []);

        // `Query` cannot be held across an await.
        let (listener, client, trace, pending, refusal) = {
            let mut query = Query::parse(&packet).map_err(|_| "the question is malformed")?;
            let listener = choose_listener(&listeners, &query, &question)?;
            let client = client(&question, listener);
            let trace = Trace::new(client.received, question.no_cache);
            let (pending, mut refusal) = (listener.traced(&query, client, trace.clone()), vec![]);
            if pending.is_none() {
                listener.serve(&mut query, &client, &mut refusal, &mut Vec::new());
            }
            (listener, client, trace, pending, refusal)
        };
        let reply = match pending {
            Some(pending) => pool.resolve(pending).await,
            None => Some(refusal),
        };

        let (took_ms, record) = (trace::milliseconds(client.received.elapsed()), trace.finish());
        let reply = reply.as_deref().and_then(|bytes| Message::parse(bytes).ok());
        let section = |wanted| {
            let records = reply.iter().flat_map(RecordText::all_in);
            records.filter(|(section, _)| *section == wanted).map(|(_, record)| record).collect()
        };
        let errors = reply.iter().flat_map(ExtendedError::all_in).map(|error| ErrorText {
            code: error.code.0,
            name: error.code.name().map(str::to_owned),
            text: escaped(error.text),
        });
        Ok(Report {
            name: name.to_string(),
            qtype: qtype.to_string(),
            client: client.peer.ip(),
            protocol: client.protocol.as_str().to_owned(),
            listener: listener.label.clone(),
            view: record.steps.first().and_then(|step| match &step.event {
                trace::Event::Block { view, .. } => view.clone(),
                _ => None,
            }),
            rcode: reply.map(|reply| reply.rcode().to_string()),
            truncated: reply.is_some_and(|reply| header::flag(reply.bytes(), Flag::Truncated)),
            answers: section(Section::Answer),
            authorities: section(Section::Authority),
            extended_errors: errors.collect(),
            cache: record.cache_result(),
            upstream: record.upstream,
            source: record.source,
            took_ms,
            steps: record.steps,
        })
    }
}

/// Among those that take the query: port 53 first, where pods ask, and then the longest zone.
fn choose_listener<'a>(
    listeners: &'a [Arc<Listener>],
    query: &Query<'_>,
    question: &Question,
) -> Result<&'a Arc<Listener>, String> {
    let port = question.port;
    let on_port = listeners.iter().filter(|it| port.is_none_or(|port| it.address.port() == port));
    let best = on_port.min_by_key(|listener| {
        let zone = listener
            .zone_for(query, &client(question, listener))
            .map(|zone| zone.as_ref().wire().len());
        (Reverse(zone.map(|length| (listener.address.port() == 53, length))), listener.scheme)
    });
    best.ok_or_else(|| {
        let labels: Vec<_> = listeners.iter().map(|listener| &*listener.label).collect();
        format!("the daemon does not listen on that port, but on {}", labels.join(" "))
    })
}

/// By default the client is a program on this host, which would ask from the listener's address.
fn client(question: &Question, listener: &Listener) -> Client {
    let peer = question.client.map(|address| address.to_canonical());
    let local = match listener.address.ip() {
        bound if !bound.is_unspecified() => bound,
        _ if peer.is_some_and(|peer| peer.is_ipv6()) => Ipv6Addr::LOCALHOST.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    let is_stream = question.tcp || listener.tls.is_some();
    Client {
        peer: SocketAddr::new(peer.unwrap_or(local), 0),
        local: SocketAddr::new(local, listener.address.port()),
        protocol: if is_stream { Protocol::Tcp } else { Protocol::Udp },
        received: Instant::now(),
        clock: None,
    }
}
