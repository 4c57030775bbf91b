//! Parsing a client's query, and deciding whether to answer it.

use std::cell::Cell;
use std::sync::LazyLock;

use super::message::skip_name;
use super::{
    CLASSIC_UDP_SIZE, Class, Edns, Flag, MAX_MESSAGE, Message, NameRef, OptionCode, Protocol,
    Rcode, RecordType, Section, header, push_opt, read_u16,
};

/// Why a packet is not handled as a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Too short for a header, or itself a response: answering could start a storm.
    Ignore,
    /// To be answered with a bare header.
    Reject(Rcode),
}

impl Refusal {
    pub fn reply(self, packet: &[u8]) -> Option<[u8; header::LEN]> {
        match self {
            Self::Ignore => None,
            Self::Reject(rcode) => Some(header::reply_to(packet, rcode)),
        }
    }
}

/// A well-formed query with exactly one question.
pub struct Query<'a> {
    bytes: &'a [u8],
    /// `None` if the name is already in lower case, as nearly all are.
    lower_name: Option<Box<[u8]>>,
    /// Computed on first use.
    key_hash: Cell<Option<u64>>,
    name_len: u8,
    signed: bool,
    has_selectors: bool,
    pub qtype: RecordType,
    pub qclass: Class,
    pub edns: Option<Edns<'a>>,
}

impl<'a> Query<'a> {
    // `Query` is large, and inlining saves copying it.
    #[inline(always)]
    pub fn parse(packet: &'a [u8]) -> Result<Self, Refusal> {
        if packet.len() < header::LEN || header::flag(packet, Flag::Response) {
            return Err(Refusal::Ignore);
        }
        if !matches!(header::opcode(packet), header::OPCODE_QUERY | header::OPCODE_NOTIFY) {
            return Err(Refusal::Reject(Rcode::NOTIMP));
        }
        Self::parse_body(packet).ok_or(Refusal::Reject(Rcode::FORMERR))
    }

    #[inline(always)]
    fn parse_body(packet: &'a [u8]) -> Option<Self> {
        let plausible = header::questions(packet) == 1
            && header::count(packet, Section::Answer) <= 1
            && header::count(packet, Section::Authority) <= 1
            && header::count(packet, Section::Additional) <= 2;
        if !plausible {
            return None;
        }
        // A question's name comes first, so it cannot be compressed: no pointer leads before 0.
        let body = &packet[header::LEN..];
        let name = &body[..skip_name(body, 0)?];
        let name_end = header::LEN + name.len();
        let message = Message::after_question(packet, name_end + 4).ok()?;
        let edns = message.edns();
        if edns.is_some_and(|edns| !edns.options_are_whole()) {
            return None;
        }
        // Length bytes are at most 63, below every letter, so they pass through unchanged.
        let has_capitals = name.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase());
        let lower_name = has_capitals.then(|| name.to_ascii_lowercase().into());
        Some(Self {
            bytes: &packet[..message.end()],
            lower_name,
            key_hash: Cell::new(None),
            name_len: name.len() as u8,
            signed: message.is_signed(),
            has_selectors: edns.is_some_and(|it| it.options().any(|(code, _)| is_selector(code))),
            qtype: RecordType(read_u16(packet, name_end)?),
            qclass: Class(read_u16(packet, name_end + 2)?),
            edns,
        })
    }

    /// The whole query, less any padding after its last record.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn name(&self) -> NameRef<'_> {
        let start = self.lower_name.as_ref().map_or(&self.bytes[header::LEN..], |lower| lower);
        NameRef(&start[..self.name_len.into()])
    }

    /// The EDNS options that select among answers, such as a customer's tag. Nearly always none.
    #[inline]
    pub fn selectors(&self) -> Option<Vec<u8>> {
        self.edns.filter(|_| self.has_selectors).map(|edns| edns.encoded_options(is_selector))
    }

    /// A hash of the name, type, class and selectors, under a random key that lasts as long as the
    /// process.
    #[inline]
    pub fn key_hash(&self) -> u64 {
        static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(Default::default);
        self.key_hash.get().unwrap_or_else(|| {
            let kind = u32::from(self.qtype.0) << 16 | u32::from(self.qclass.0);
            let hash = HASHER.hash_one((kind, self.name().wire()));
            let hash = self.selectors().map_or(hash, |options| HASHER.hash_one((hash, options)));
            self.key_hash.set(Some(hash));
            hash
        })
    }

    /// Sets the hash from an earlier parse of the same bytes, to avoid computing it again.
    #[inline]
    pub fn restore_key_hash(&mut self, hash: u64) {
        self.key_hash.set(Some(hash));
    }

    /// The question section as the client spelled it.
    pub fn question(&self) -> &'a [u8] {
        &self.bytes[header::LEN..self.question_end()]
    }

    pub fn question_end(&self) -> usize {
        header::LEN + usize::from(self.name_len) + 4
    }

    /// A compression pointer to an ancestor of the name asked for, to be used in the reply.
    #[cfg(feature = "kubernetes")]
    pub fn pointer_to(&self, ancestor: NameRef<'_>) -> [u8; 2] {
        let offset = header::LEN + usize::from(self.name_len) - ancestor.wire().len();
        (0xc000 | offset as u16).to_be_bytes()
    }

    pub fn id(&self) -> u16 {
        header::id(self.bytes)
    }

    pub fn flag(&self, flag: Flag) -> bool {
        header::flag(self.bytes, flag)
    }

    pub fn dnssec_ok(&self) -> bool {
        self.edns.is_some_and(|edns| edns.dnssec_ok)
    }

    /// Whether the query has a TSIG or SIG(0) signature.
    pub fn is_signed(&self) -> bool {
        self.signed
    }

    /// The largest reply that the client accepts.
    pub fn size_limit(&self, protocol: Protocol) -> usize {
        match protocol {
            Protocol::Udp => self.edns.map_or(0, |edns| edns.udp_size).max(CLASSIC_UDP_SIZE).into(),
            Protocol::Tcp => MAX_MESSAGE,
        }
    }

    /// Whether `message` has this one question, in any letter case.
    pub fn same_question(&self, message: &[u8]) -> bool {
        same_question(self.question(), message)
    }

    /// Gives another client's reply to the same question this query's ID, flags and letter case.
    pub fn adopt(&self, reply: &mut [u8]) {
        header::set_id(reply, self.id());
        header::set_flag(reply, Flag::RecursionDesired, self.flag(Flag::RecursionDesired));
        header::set_flag(reply, Flag::CheckingDisabled, self.flag(Flag::CheckingDisabled));
        if let Some(question) = reply.get_mut(header::LEN..self.question_end()) {
            question.copy_from_slice(self.question());
        }
    }

    /// A copy of this query with another question, keeping the ID, flags and OPT.
    pub fn with_question(&self, name: NameRef<'_>, qtype: RecordType, qclass: Class) -> Vec<u8> {
        let mut query = self.bytes[..header::LEN].to_vec();
        for section in Section::ALL {
            header::set_count(&mut query, section, 0);
        }
        push_question(&mut query, name, qtype, qclass);
        if let Some(edns) = self.edns {
            push_opt(&mut query, edns.udp_size, edns.dnssec_ok, edns.options());
        }
        query
    }
}

/// Client Subnet is not a selector, because the reply's scope says whether it mattered (RFC 7871).
fn is_selector(code: OptionCode) -> bool {
    code.may_change_answer() && code != OptionCode::CLIENT_SUBNET
}

/// The error in a reply that has no question, as a server sends before it has read the query.
pub fn bare_error(packet: &[u8]) -> Option<Rcode> {
    let has_question = packet.len() > header::LEN && header::questions(packet) > 0;
    let is_bare =
        packet.len() >= header::LEN && header::flag(packet, Flag::Response) && !has_question;
    let rcode = header::rcode(packet);
    (is_bare && !matches!(rcode, Rcode::NOERROR | Rcode::NXDOMAIN)).then_some(rcode)
}

/// Whether `message` has `question` as its only one, with the name in any letter case.
pub fn same_question(question: &[u8], message: &[u8]) -> bool {
    let Some(found) = message.get(header::LEN..header::LEN + question.len()) else { return false };
    let name_len = question.len().saturating_sub(4);
    header::questions(message) == 1
        && (found == question
            || found[name_len..] == question[name_len..]
                && found[..name_len].eq_ignore_ascii_case(&question[..name_len]))
}

/// A recursive query in class IN, with ID 0 and no OPT.
pub fn build_query(name: NameRef<'_>, qtype: RecordType) -> Vec<u8> {
    let mut query = vec![0; header::LEN];
    header::set_flag(&mut query, Flag::RecursionDesired, true);
    header::set_questions(&mut query, 1);
    push_question(&mut query, name, qtype, Class::IN);
    query
}

fn push_question(query: &mut Vec<u8>, name: NameRef<'_>, qtype: RecordType, qclass: Class) {
    query.extend_from_slice(name.wire());
    query.extend_from_slice(&qtype.0.to_be_bytes());
    query.extend_from_slice(&qclass.0.to_be_bytes());
}
