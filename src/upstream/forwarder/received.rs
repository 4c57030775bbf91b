//! Classifying a packet that matches an attempt's socket and ID.

use std::sync::Arc;

use super::Question;
use crate::dns::wire::{
    Flag, Message, Protocol, Rcode, RecordType, SAFE_UDP_SIZE, Section, bare_error, expand_names,
    header, same_question,
};

pub enum Received {
    Reply(Reply),
    /// As much of the reply as can be passed on.
    Truncated(Reply),
    /// Not a valid reply, but proof that the upstream received the query.
    Malformed {
        /// The packet without its damaged later sections, which a stub resolver would not read.
        repaired: Option<Reply>,
        wants_tcp: bool,
    },
}

pub struct Reply {
    pub bytes: Arc<[u8]>,
    pub rcode: Rcode,
    pub class: ReplyClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyClass {
    Answer,
    Denial,
    Error,
    /// An error that came without a question section. The question has been added.
    BareError,
    /// See [`Message::is_lame`].
    Lame,
}

impl Received {
    /// `is_cut_off` says that the packet was too large to be read whole.
    pub fn judge(question: &Question, protocol: Protocol, packet: &[u8], is_cut_off: bool) -> Self {
        let is_truncated =
            protocol == Protocol::Udp && (is_cut_off || header::flag(packet, Flag::Truncated));
        let malformed = |repaired| Self::Malformed { repaired, wants_tcp: is_truncated };
        if !header::flag(packet, Flag::Response)
            || header::opcode(packet) != header::opcode(&question.bytes)
        {
            return malformed(None);
        }
        if !same_question(question.section(), packet) {
            let error = bare_error(packet).and_then(|_| without_records(question, packet));
            return match error {
                Some(reply) => Self::Reply(Reply { class: ReplyClass::BareError, ..reply }),
                None if packet.len() == header::LEN && header::rcode(packet) == Rcode::NXDOMAIN => {
                    malformed(without_records(question, packet))
                }
                None => malformed(None),
            };
        }
        let whole = Reply::parse(question, packet);
        if !is_truncated {
            return whole.map_or_else(|| malformed(repair(question, packet)), Self::Reply);
        }
        // The partial reply is kept while TCP is tried, so its size must be bounded.
        let partial = whole.filter(|it| !is_cut_off && it.bytes.len() <= SAFE_UDP_SIZE.into());
        let partial = partial.or_else(|| {
            let mut start = packet[..header::LEN].to_vec();
            header::set_flag(&mut start, Flag::Truncated, true);
            without_records(question, &start)
        });
        partial.map_or_else(|| malformed(None), Self::Truncated)
    }
}

impl Reply {
    fn parse(question: &Question, packet: &[u8]) -> Option<Self> {
        let message = Message::parse(packet).ok()?;
        let may_have_targets =
            matches!(question.key.qtype, RecordType::SRV | RecordType::NAPTR | RecordType::ANY);
        let bytes = match may_have_targets.then(|| expand_names(&message)).flatten() {
            Some(expanded) => expanded.into(),
            None => packet[..message.end()].into(),
        };
        let rcode = message.rcode();
        let class = match rcode {
            Rcode::NOERROR if header::count(packet, Section::Answer) > 0 => ReplyClass::Answer,
            Rcode::NOERROR if message.is_lame() => ReplyClass::Lame,
            Rcode::NOERROR | Rcode::NXDOMAIN => ReplyClass::Denial,
            _ => ReplyClass::Error,
        };
        Some(Self { bytes, rcode, class })
    }
}

/// The header of `packet`, followed by the question alone.
fn without_records(question: &Question, packet: &[u8]) -> Option<Reply> {
    let mut reply = [packet.get(..header::LEN)?, question.section()].concat();
    header::set_questions(&mut reply, 1);
    Section::ALL.into_iter().for_each(|section| header::set_count(&mut reply, section, 0));
    Reply::parse(question, &reply)
}

/// The packet without its last sections, if the damage lies in those.
fn repair(question: &Question, packet: &[u8]) -> Option<Reply> {
    let mut reply = packet.to_vec();
    [Section::Additional, Section::Authority].into_iter().find_map(|section| {
        header::set_count(&mut reply, section, 0);
        Reply::parse(question, &reply)
    })
}
