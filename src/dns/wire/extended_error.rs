//! Extended DNS Errors (RFC 8914), which say why a reply is a failure, stale or filtered.

use super::fit::push_own_opt;
use super::{Malformed, Message, OptionCode, Query, SAFE_UDP_SIZE, push_opt, strip_opt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCode(pub u16);

impl ErrorCode {
    pub const OTHER: Self = Self(0);
    pub const STALE_ANSWER: Self = Self(3);
    pub const CACHED_ERROR: Self = Self(13);
    pub const NOT_READY: Self = Self(14);
    pub const BLOCKED: Self = Self(15);
    pub const FILTERED: Self = Self(17);
    pub const STALE_NXDOMAIN: Self = Self(19);
    pub const NOT_AUTHORITATIVE: Self = Self(20);
    pub const NOT_SUPPORTED: Self = Self(21);
    pub const NO_REACHABLE_AUTHORITY: Self = Self(22);
    pub const NETWORK_ERROR: Self = Self(23);

    /// The name that RFC 8914 gives it.
    pub fn name(self) -> Option<&'static str> {
        const NAMES: &str = "Other,Unsupported DNSKEY Algorithm,Unsupported DS Digest Type,\
            Stale Answer,Forged Answer,DNSSEC Indeterminate,DNSSEC Bogus,Signature Expired,\
            Signature Not Yet Valid,DNSKEY Missing,RRSIGs Missing,No Zone Key Bit Set,\
            NSEC Missing,Cached Error,Not Ready,Blocked,Censored,Filtered,Prohibited,\
            Stale NXDOMAIN Answer,Not Authoritative,Not Supported,No Reachable Authority,\
            Network Error,Invalid Data";
        NAMES.split(',').nth(self.0.into())
    }

    pub const fn saying(self, text: &str) -> ExtendedError<'_> {
        ExtendedError { code: self, text: text.as_bytes() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtendedError<'a> {
    pub code: ErrorCode,
    /// Meant to be UTF-8, but another server's may be anything.
    pub text: &'a [u8],
}

impl<'a> ExtendedError<'a> {
    pub fn all_in(message: &Message<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let options = message.edns().into_iter().flat_map(|edns| edns.options());
        options.filter(|(code, _)| *code == OptionCode::EXTENDED_ERROR).filter_map(|(_, data)| {
            let (code, text) = data.split_first_chunk()?;
            Some(Self { code: ErrorCode(u16::from_be_bytes(*code)), text })
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.code.0.to_be_bytes(), self.text].concat()
    }

    /// Adds it to a reply, after any that the reply has, if the client uses EDNS. It works in
    /// place, so that a stale answer allocates no more than a fresh one.
    pub fn add_to(&self, query: &Query<'_>, reply: &mut Vec<u8>) {
        let (Some(edns), Ok(message)) = (query.edns, Message::parse(reply)) else { return };
        let length_at = match message.opt() {
            _ if message.is_signed() || message.end() != reply.len() => return,
            Some(opt) if opt.end != reply.len() => return,
            Some(opt) => opt.rdata().start - 2,
            None => push_own_opt(edns, reply),
        };
        let data_len = 2 + self.text.len();
        let Ok(total) = u16::try_from(reply.len() - (length_at + 2) + 4 + data_len) else { return };
        for field in [OptionCode::EXTENDED_ERROR.0, data_len as u16, self.code.0] {
            reply.extend_from_slice(&field.to_be_bytes());
        }
        reply.extend_from_slice(self.text);
        reply[length_at..][..2].copy_from_slice(&total.to_be_bytes());
    }
}

impl Message<'_> {
    /// Whether it is as [`strip_opt_but_errors`] leaves a message.
    pub fn has_opt_only_for_errors(&self) -> bool {
        self.opt().zip(self.edns()).is_none_or(|(opt, edns)| {
            let mut codes = edns.options().map(|(code, _)| code);
            opt.end == self.end()
                && opt.ttl == 0
                && edns.options_are_whole()
                && codes.all(|code| code == OptionCode::EXTENDED_ERROR)
        })
    }
}

/// Removes the OPT, unless it has extended errors, which hold for every client. Then it becomes the
/// last record, and has only those.
pub fn strip_opt_but_errors(reply: &mut Vec<u8>) -> Result<(), Malformed> {
    let errors: Vec<_> =
        ExtendedError::all_in(&Message::parse(reply)?).map(|error| error.encode()).collect();
    strip_opt(reply)?;
    if !errors.is_empty() {
        let options = errors.iter().map(|data| (OptionCode::EXTENDED_ERROR, &data[..]));
        push_opt(reply, SAFE_UDP_SIZE, false, options);
    }
    Ok(())
}
