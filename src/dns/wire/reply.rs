//! Building a reply locally, straight into a reused buffer.

use std::net::IpAddr;

use super::{
    Class, ExtendedError, Flag, NameRef, OptionCode, Query, Rcode, RecordType, SAFE_UDP_SIZE,
    Section, header, push_opt,
};

/// The owner of a record being written.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    /// The name asked for, as the client spelled it.
    Question,
    Name(NameRef<'a>),
    /// Wire bytes in parts, such as a label and then a [`Query::pointer_to`].
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    Encoded(&'a [&'a [u8]]),
}

/// Writes a reply. Records must be added in section order, and any OPT last.
pub struct Reply<'b> {
    bytes: &'b mut Vec<u8>,
    class: Class,
    rcode: Rcode,
}

impl<'b> Reply<'b> {
    /// Replaces the contents of `buffer` with a reply to `query` that has no records yet.
    pub fn new(buffer: &'b mut Vec<u8>, query: &Query<'_>, rcode: Rcode) -> Self {
        buffer.clear();
        buffer.extend_from_slice(&header::reply_to(query.bytes(), rcode));
        header::set_questions(buffer, 1);
        buffer.extend_from_slice(query.question());
        let class = if query.qclass == Class::CH { Class::CH } else { Class::IN };
        Self { bytes: buffer, class, rcode }
    }

    pub fn authoritative(&mut self) -> &mut Self {
        header::set_flag(self.bytes, Flag::Authoritative, true);
        self
    }

    /// Adds a record whose data is the concatenation of `rdata`.
    ///
    /// A record that a message cannot express is left out, and the reply marked as truncated.
    pub fn record(
        &mut self,
        section: Section,
        owner: Owner<'_>,
        rtype: RecordType,
        ttl: u32,
        rdata: &[&[u8]],
    ) -> &mut Self {
        let length = u16::try_from(rdata.iter().map(|part| part.len()).sum::<usize>());
        let Some(length) = length.ok().filter(|_| header::count(self.bytes, section) < u16::MAX)
        else {
            header::set_flag(self.bytes, Flag::Truncated, true);
            return self;
        };
        match owner {
            Owner::Question => self.bytes.extend_from_slice(&[0xc0, header::LEN as u8]),
            Owner::Name(name) => self.bytes.extend_from_slice(name.wire()),
            Owner::Encoded(parts) => parts.iter().for_each(|p| self.bytes.extend_from_slice(p)),
        }
        self.bytes.extend_from_slice(&rtype.0.to_be_bytes());
        self.bytes.extend_from_slice(&self.class.0.to_be_bytes());
        self.bytes.extend_from_slice(&ttl.to_be_bytes());
        self.bytes.extend_from_slice(&length.to_be_bytes());
        rdata.iter().for_each(|part| self.bytes.extend_from_slice(part));
        header::increment_count(self.bytes, section);
        self
    }

    /// Adds an A or AAAA record, whichever suits the address.
    pub fn address(
        &mut self,
        section: Section,
        owner: Owner<'_>,
        ttl: u32,
        address: IpAddr,
    ) -> &mut Self {
        match address {
            IpAddr::V4(v4) => self.record(section, owner, RecordType::A, ttl, &[&v4.octets()]),
            IpAddr::V6(v6) => self.record(section, owner, RecordType::AAAA, ttl, &[&v6.octets()]),
        }
    }

    /// Ends the reply with an OPT, which carries the upper bits of the reply code and `error`.
    ///
    /// Other replies need none: fitting a reply to its client adds or removes the OPT.
    pub fn opt(&mut self, error: Option<ExtendedError<'_>>) {
        let start = self.bytes.len();
        let error = error.map(|error| [&error.code.to_be_bytes(), error.text.as_bytes()].concat());
        let option = error.as_deref().map(|data| (OptionCode::EXTENDED_ERROR, data));
        push_opt(self.bytes, SAFE_UDP_SIZE, false, option);
        self.bytes[start + 5] = (self.rcode.0 >> 4) as u8;
    }
}
