//! The types and classes of reply that `log` tells apart. They are CoreDNS's.

use crate::dns::wire::{Message, Query, Rcode, RecordType, Section, header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogClass {
    Success,
    Denial,
    Error,
}

impl LogClass {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Denial => "denial",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Copy)]
pub enum ReplyType {
    NoError,
    Delegation,
    NoData,
    NoDomain,
    /// The reply to a zone transfer or a NOTIFY.
    Meta,
    ServerError,
    OtherError,
}

impl ReplyType {
    /// `reply` is `None` if the query was dropped.
    pub fn of(reply: Option<&Message<'_>>, query: &Query<'_>) -> Self {
        let Some(reply) = reply else { return Self::OtherError };
        if query.qtype.is_transfer() || header::opcode(query.bytes()) == header::OPCODE_NOTIFY {
            return Self::Meta;
        }
        let has_answers = header::count(reply.bytes(), Section::Answer) > 0;
        let has =
            |rtype| reply.records().any(|it| (it.section, it.rtype) == (Section::Authority, rtype));
        match reply.rcode() {
            Rcode::NOERROR if has_answers => Self::NoError,
            Rcode::NOERROR if has(RecordType::SOA) => Self::NoData,
            Rcode::NOERROR if has(RecordType::NS) => Self::Delegation,
            Rcode::NOERROR => Self::NoError,
            Rcode::NXDOMAIN if !has_answers => Self::NoDomain,
            Rcode::SERVFAIL | Rcode::NOTIMP => Self::ServerError,
            _ => Self::OtherError,
        }
    }

    pub fn class(self) -> LogClass {
        match self {
            Self::NoError | Self::Delegation => LogClass::Success,
            Self::NoData | Self::NoDomain => LogClass::Denial,
            Self::Meta | Self::ServerError | Self::OtherError => LogClass::Error,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoError => "NOERROR",
            Self::Delegation => "DELEGATION",
            Self::NoData => "NODATA",
            Self::NoDomain => "NXDOMAIN",
            Self::Meta => "META",
            Self::ServerError => "SERVERERROR",
            Self::OtherError => "OTHERERROR",
        }
    }
}
