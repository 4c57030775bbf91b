//! `dnstap`: sends a record of each query and reply to a collector.

mod connection;
mod endpoint;
mod message;
mod sink;

use std::sync::Arc;

use self::endpoint::Endpoint;
use self::message::{Envelope, Kind, Message, Peer, Transport};
use self::sink::Sink;
use super::Setup;
use super::common::host_name;
use super::log::format::{Format, LogLine};
use super::metadata::{self, UPSTREAM, bare_address};
use crate::chain::{Outcome, Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::wire::{self, fit_to_client};
use crate::support::task::Task;
use crate::upstream::sources::address::Scheme;
use crate::upstream::{Tap, TappedPacket};

const USAGE: &str = "[listen] SOCKET [full] [WRITE_BUFFER [QUEUE]]";
const OPTIONS: [&str; 5] = ["identity", "version", "extra", "skipverify", "tls"];

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let outputs = directives.iter().map(|directive| Output::parse(directive, setup));
    let outputs: Arc<[Output]> = outputs.collect::<Result<_, _>>()?;
    setup.add(ClientTap(outputs.clone()));
    setup.settings.tap = Some(Box::new(move |request| {
        let extras = outputs.iter().map(|output| output.extra(request, None)).collect();
        Arc::new(UpstreamTap { outputs: outputs.clone(), extras })
    }));
    Ok(())
}

/// One `dnstap` line.
struct Output {
    running: Arc<RunningSink>,
    is_full: bool,
    identity: Vec<u8>,
    version: Vec<u8>,
    /// Split where the upstream is named, since that differs between a query's attempts.
    extra: Vec<Format>,
    metadata: metadata::Metadata,
}

/// Blocks and reloads that name the same endpoint share it.
struct RunningSink {
    sink: Arc<Sink>,
    _task: Task,
}

impl Output {
    fn parse(directive: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        let (listens, words) = match directive.args.split_first() {
            Some((first, rest)) if first.as_str() == "listen" => (true, rest),
            _ => (false, &directive.args[..]),
        };
        let ([socket, rest @ ..], ..=4) = (words, words.len()) else {
            return Err(directive.usage(USAGE));
        };
        let is_full = rest.first().is_some_and(|word| word.as_str() == "full");
        if let Some(word) = rest.first().filter(|_| !is_full) {
            let warning = word.error(format!("`{}` is not `full`, and has no effect", word.text));
            setup.warn(warning.help("messages will not hold the packets"));
        }
        let mut endpoint = Endpoint::parse(socket, listens)?;
        endpoint.write_buffer = rest.get(1).map_or(Ok(1), |word| word.integer(1..=1024))? << 20;
        let queue = rest.get(2).map_or(Ok(1), |word| word.integer(1..=4096))?;

        let (mut identity, mut extra) = (host_name(), Vec::new());
        let mut version = format!("unloop-{}", env!("CARGO_PKG_VERSION")).into_bytes();
        let metadata = setup.settings.metadata.clone();
        for line in &directive.options {
            line.no_options()?;
            let mut words = std::iter::once(&line.name).chain(&line.args);
            while let Some(option) = words.next() {
                let mut value = || words.next().ok_or_else(|| line.usage("TEXT"));
                match option.as_str() {
                    "identity" => identity = value()?.text.clone().into(),
                    "version" => version = value()?.text.clone().into(),
                    "extra" => {
                        let text = value()?.as_str();
                        metadata::check_labels(
                            Format::parse(text, &metadata).labels(),
                            option,
                            setup,
                        );
                        let upstream = format!("{{/{UPSTREAM}}}");
                        extra =
                            text.split(&upstream).map(|it| Format::parse(it, &metadata)).collect();
                    }
                    "skipverify" => endpoint.skips_verification = true,
                    "tls" if !listens => return Err(option.error("`tls` is for `dnstap listen`")),
                    "tls" => {
                        endpoint.tls_files = words.by_ref().map(|file| setup.path(file)).collect();
                        if !(2..=3).contains(&endpoint.tls_files.len()) {
                            return Err(line.usage("CERTIFICATE KEY [CA]"));
                        }
                    }
                    _ => return Err(option.unknown("option", &OPTIONS)),
                }
            }
        }

        let security = super::tls::on_this_host(endpoint.security(), socket, setup)?;
        let running = setup.shared(&format!("{} {queue}", endpoint.identity()), |setup| {
            let sink = Arc::new(Sink::new(socket.as_str(), queue, setup.metrics));
            let task = security.map(|it| setup.spawn(connection::run(endpoint, it, sink.clone())));
            RunningSink { sink, _task: task.unwrap_or_default() }
        });
        Ok(Self { running, is_full, identity, version, extra, metadata })
    }

    /// The parts of the `extra` field, between which the upstream goes.
    fn extra(&self, request: &Request<'_>, reply: Option<wire::Message<'_>>) -> Vec<String> {
        self.extra.iter().map(|format| LogLine { format, request, reply }.to_string()).collect()
    }

    fn send(
        &self,
        message: &Message<'_>,
        extra: &[String],
        upstream: impl FnOnce() -> Option<String>,
    ) {
        let upstream = (extra.len() > 1 && self.metadata.is_on()).then(upstream).flatten();
        let extra = extra.join(upstream.as_deref().unwrap_or("-"));
        let (identity, version) = (&self.identity[..], &self.version[..]);
        let envelope = Envelope { identity, version, extra: extra.as_bytes() };
        let packet = message.packet.filter(|_| self.is_full);
        self.running.sink.push(&envelope.frame(&Message { packet, ..*message }));
    }
}

struct ClientTap(Arc<[Output]>);

impl ClientTap {
    fn send(&self, kind: Kind, request: &Request<'_>, packet: &[u8]) {
        let client = request.client;
        let message = Message {
            kind,
            transport: client.protocol.into(),
            asker: Peer::from(client.peer),
            responder: Peer::default(),
            asked: client.received,
            packet: Some(packet),
        };
        let reply = kind.is_reply().then(|| wire::Message::parse(packet).ok()).flatten();
        for output in self.0.iter() {
            let upstream = || output.metadata.get(UPSTREAM, request);
            output.send(&message, &output.extra(request, reply), upstream);
        }
    }
}

impl Plugin for ClientTap {
    fn step(&self, request: &Request<'_>, _reply: &mut Vec<u8>) -> Step {
        self.send(Kind::ClientQuery, request, request.query.bytes());
        Step::Next
    }

    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        if !matches!(outcome, Outcome::Dropped) {
            let (query, mut as_sent) = (request.query, reply.clone());
            fit_to_client(query, query.size_limit(request.client.protocol), &mut as_sent);
            self.send(Kind::ClientResponse, request, &as_sent);
        }
    }
}

/// Follows the attempts of one query.
struct UpstreamTap {
    outputs: Arc<[Output]>,
    /// For each output.
    extras: Vec<Vec<String>>,
}

impl Tap for UpstreamTap {
    fn show(&self, packet: &TappedPacket<'_>) {
        let upstream = packet.upstream;
        let message = Message {
            kind: if packet.is_reply { Kind::ForwarderResponse } else { Kind::ForwarderQuery },
            transport: match upstream.scheme {
                Scheme::Dns => packet.protocol.into(),
                Scheme::Tls => Transport::Tls,
                Scheme::Https => Transport::Https,
                Scheme::Quic => Transport::Quic,
            },
            asker: Peer { address: None, port: packet.local_port },
            responder: Peer { address: Some(upstream.ip), port: Some(upstream.port) },
            asked: packet.asked,
            packet: Some(packet.bytes),
        };
        for (output, extra) in self.outputs.iter().zip(&self.extras) {
            output.send(&message, extra, || Some(bare_address(&upstream.to_string())));
        }
    }
}
