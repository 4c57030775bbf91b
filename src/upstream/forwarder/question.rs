//! The forwarder's input and output: a question, its source, and the answer.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::tap::Tap;
use crate::dns::wire::{
    CLASSIC_UDP_SIZE, Class, Flag, InlineName, Message, NameRef, OptionCode, Protocol, Query,
    RecordType, SAFE_UDP_SIZE, Section, header, push_opt, retain_options, strip_opt,
};
use crate::trace::Trace;
use crate::upstream::route::Route;
use crate::upstream::route::backup::Provenance;
use crate::upstream::{ForwardError, Id};

/// The route, name, type and class. A query that comes back through a loop has the same key.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    route: Id,
    /// In lower case. Nearly every name fits, and so needs no allocation of its own.
    name: InlineName,
    pub qtype: RecordType,
    pub qclass: Class,
}

impl Key {
    pub fn name(&self) -> NameRef<'_> {
        self.name.as_ref()
    }
}

/// Everything else in a query that may change the answer.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Variant {
    pub header_flags: [u8; 2],
    pub dnssec_ok: bool,
    /// The EDNS options that may change the answer, or the whole query if it has other records.
    pub content: Box<[u8]>,
}

/// A query and its route. Questions with equal keys and variants share an exchange.
pub struct Question {
    pub(super) route: Arc<Route>,
    pub(super) key: Key,
    pub(super) variant: Variant,
    /// The packet to send upstream, except for its ID.
    pub(super) bytes: Vec<u8>,
    question_end: usize,
    /// Where to record the attempts that are made for it.
    pub trace: Option<Trace>,
    /// What is shown the packets of those attempts.
    pub tap: Option<Arc<dyn Tap>>,
    /// For a probe, the stanzas that it would have reached in its listener's other views.
    pub other_views: Box<[Id]>,
}

/// The EDNS that a query is sent with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    AsAsked,
    /// Only the options that affect the answer, and the smallest size, for paths that drop more.
    Minimal,
    WithoutEdns,
    /// The largest size that is safe over UDP.
    FullSize,
}

impl Question {
    /// With `want_ad`, the upstream is asked whether the answer is authentic (RFC 6840), so that a
    /// cache can tell the clients that ask later.
    pub fn new(route: Arc<Route>, query: &Query<'_>, want_ad: bool) -> Self {
        let mut bytes = query.bytes().to_vec();
        if !query.is_signed() {
            if want_ad {
                header::set_flag(&mut bytes, Flag::AuthenticData, true);
            }
            if let Some(edns) = query.edns {
                edns.write_size(&mut bytes);
                // Keepalive applies to the client's connection, and is an error over UDP and QUIC.
                if edns.option(OptionCode::TCP_KEEPALIVE).is_some() {
                    retain_options(&mut bytes, |code| code != OptionCode::TCP_KEEPALIVE);
                }
            }
        }
        let records: u16 = Section::ALL.map(|section| header::count(&bytes, section)).iter().sum();
        let content = match query.edns {
            _ if records > query.edns.is_some().into() => bytes[2..].to_vec(),
            Some(edns) if !edns.raw_options.is_empty() => {
                edns.encoded_options(OptionCode::may_change_answer)
            }
            Some(_) | None => Vec::new(),
        };
        let variant = Variant {
            header_flags: [bytes[2], bytes[3]],
            dnssec_ok: query.dnssec_ok(),
            content: content.into(),
        };
        let (name, qtype, qclass) = (query.name().into(), query.qtype, query.qclass);
        let key = Key { route: route.id, name, qtype, qclass };
        let (trace, tap, other_views) = Default::default();
        let question_end = query.question_end();
        Self { route, key, variant, bytes, question_end, trace, tap, other_views }
    }

    /// The query in another EDNS form. A signed query is returned unchanged.
    #[inline]
    pub(super) fn in_form(&self, form: Form) -> Cow<'_, [u8]> {
        if form == Form::AsAsked { (&self.bytes).into() } else { self.in_other_form(form) }
    }

    fn in_other_form(&self, form: Form) -> Cow<'_, [u8]> {
        let parsed = Message::parse(&self.bytes).ok();
        let Some(message) = parsed.filter(|it| !it.is_signed()) else {
            return (&self.bytes).into();
        };
        let (edns, mut bytes) = (message.edns(), self.bytes.clone());
        let _ = strip_opt(&mut bytes);
        let needed = edns.iter().flat_map(|it| it.options());
        let needed = needed.filter(|(code, _)| code.may_change_answer());
        let dnssec_ok = self.variant.dnssec_ok;
        match form {
            Form::Minimal if dnssec_ok || !self.variant.content.is_empty() && edns.is_some() => {
                push_opt(&mut bytes, CLASSIC_UDP_SIZE, dnssec_ok, needed);
            }
            Form::FullSize if edns.is_some_and(|it| it.udp_size >= SAFE_UDP_SIZE) => {
                return (&self.bytes).into();
            }
            Form::FullSize => push_opt(&mut bytes, SAFE_UDP_SIZE, dnssec_ok, needed),
            Form::AsAsked | Form::Minimal | Form::WithoutEdns => {}
        }
        bytes.into()
    }

    /// Whether sending it in this form would change anything.
    pub(super) fn differs_in(&self, form: Form) -> bool {
        *self.in_form(form) != self.bytes
    }

    /// The question in [`Form::Minimal`], or `None` if that changes nothing.
    pub(super) fn minimal(&self) -> Option<Self> {
        let bytes = self.in_form(Form::Minimal);
        let query = Query::parse(&bytes).ok().filter(|_| *bytes != self.bytes)?;
        Some(Self { tap: self.tap.clone(), ..Self::new(self.route.clone(), &query, false) })
    }

    /// The question section.
    pub(super) fn section(&self) -> &[u8] {
        &self.bytes[header::LEN..self.question_end]
    }

    /// The OPT and any other records.
    pub(super) fn records(&self) -> &[u8] {
        &self.bytes[self.question_end..]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QuerySource {
    pub peer: SocketAddr,
    /// The local address that the query was sent to.
    pub local: SocketAddr,
    pub protocol: Protocol,
    pub deadline: Option<Instant>,
    /// True for a cache refresh, which may duplicate a client's question without any loop.
    pub background: bool,
}

/// An upstream's reply. Its ID and the case of its name may be those of another client's query.
#[derive(Clone, Debug)]
pub struct UpstreamReply {
    /// Shared, since thousands of clients may be waiting for one large reply.
    pub bytes: Arc<[u8]>,
    pub provenance: Provenance,
}

pub type Answer = Result<UpstreamReply, ForwardError>;
