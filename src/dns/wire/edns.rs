//! The OPT record (RFC 6891) and the options that unloop reads or writes.

use super::{Malformed, Message, Record, RecordType, SAFE_UDP_SIZE, Section, header, read_u16};

const DNSSEC_OK: u32 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OptionCode(pub u16);

impl OptionCode {
    pub const NSID: Self = Self(3);
    pub const CLIENT_SUBNET: Self = Self(8);
    pub const EXPIRE: Self = Self(9);
    pub const COOKIE: Self = Self(10);
    pub const TCP_KEEPALIVE: Self = Self(11);
    pub const PADDING: Self = Self(12);
    pub const EXTENDED_ERROR: Self = Self(15);

    /// Whether an upstream may answer differently because of this option. Any unknown one may.
    pub fn may_change_answer(self) -> bool {
        // 5 to 7 and 14 only report the DNSSEC algorithms and keys that a client knows.
        !matches!(self.0, 3 | 5..=7 | 9..=12 | 14 | 15)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Edns<'a> {
    pub udp_size: u16,
    /// The offset of `udp_size` in the message.
    size_offset: u16,
    pub version: u8,
    pub dnssec_ok: bool,
    pub raw_options: &'a [u8],
}

impl<'a> Edns<'a> {
    pub(super) fn read(message: &'a [u8], opt: Record) -> Option<Self> {
        Some(Self {
            udp_size: read_u16(message, opt.class_offset())?,
            size_offset: opt.class_offset().try_into().ok()?,
            version: (opt.ttl >> 16) as u8,
            dnssec_ok: opt.ttl & DNSSEC_OK != 0,
            raw_options: message.get(opt.rdata())?,
        })
    }

    /// Writes `udp_size` into a copy of the message that this was read from.
    pub fn write_size(&self, message: &mut [u8]) {
        header::put(message, self.size_offset.into(), self.udp_size);
    }

    /// The options that `wanted` selects, in wire format.
    pub fn encoded_options(&self, wanted: impl Fn(OptionCode) -> bool) -> Vec<u8> {
        let mut encoded = Vec::new();
        for (code, data) in self.options().filter(|(code, _)| wanted(*code)) {
            encoded.extend_from_slice(&code.0.to_be_bytes());
            encoded.extend_from_slice(&(data.len() as u16).to_be_bytes());
            encoded.extend_from_slice(data);
        }
        encoded
    }

    /// The options in order, up to the first that is cut off.
    pub fn options(&self) -> impl Iterator<Item = (OptionCode, &'a [u8])> + use<'a> {
        let mut rest = self.raw_options;
        std::iter::from_fn(move || {
            let code = OptionCode(read_u16(rest, 0)?);
            let (data, after) = rest.get(4..)?.split_at_checked(read_u16(rest, 2)?.into())?;
            rest = after;
            Some((code, data))
        })
    }

    pub fn option(&self, code: OptionCode) -> Option<&'a [u8]> {
        self.options().find(|(found, _)| *found == code).map(|(_, data)| data)
    }

    pub(super) fn options_are_whole(&self) -> bool {
        self.options().map(|(_, data)| 4 + data.len()).sum::<usize>() == self.raw_options.len()
    }

    /// Whether a reply says that it holds only for the client's subnet (RFC 7871).
    pub fn is_scoped_to_subnet(&self) -> bool {
        self.option(OptionCode::CLIENT_SUBNET)
            .and_then(|data| data.get(3))
            .is_some_and(|&scope| scope > 0)
    }
}

/// An Extended DNS Error (RFC 8914).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtendedError<'a> {
    pub code: u16,
    pub text: &'a str,
}

/// Appends an OPT record to a message that has none. Options that no longer fit are left out.
pub fn push_opt<'o>(
    message: &mut Vec<u8>,
    udp_size: u16,
    dnssec_ok: bool,
    options: impl IntoIterator<Item = (OptionCode, &'o [u8])>,
) {
    let [t0, t1] = RecordType::OPT.0.to_be_bytes();
    let [s0, s1] = udp_size.to_be_bytes();
    let flags = if dnssec_ok { (DNSSEC_OK >> 8) as u8 } else { 0 };
    message.extend_from_slice(&[0, t0, t1, s0, s1, 0, 0, flags, 0, 0, 0]);
    header::increment_count(message, Section::Additional);
    let start = message.len();
    for (code, data) in options {
        let Ok(total) = u16::try_from(message.len() - start + 4 + data.len()) else { continue };
        message.extend_from_slice(&code.0.to_be_bytes());
        message.extend_from_slice(&(data.len() as u16).to_be_bytes());
        message.extend_from_slice(data);
        message[start - 2..start].copy_from_slice(&total.to_be_bytes());
    }
}

/// Adds an option to a message, replacing any with the same code and creating the OPT if needed.
pub fn add_option(message: &mut Vec<u8>, code: OptionCode, data: &[u8]) -> Result<(), Malformed> {
    rewrite_options(message, |found| found != code, Some((code, data)))
}

/// Removes the options for which `keep` is false. A signed or malformed message is left unchanged.
pub fn retain_options(message: &mut Vec<u8>, keep: impl Fn(OptionCode) -> bool) {
    let edns = Message::parse(message).ok().filter(|it| !it.is_signed()).and_then(|it| it.edns());
    if edns.is_some_and(|edns| !edns.options().all(|(code, _)| keep(code))) {
        let _ = rewrite_options(message, keep, None);
    }
}

fn rewrite_options(
    message: &mut Vec<u8>,
    keep: impl Fn(OptionCode) -> bool,
    added: Option<(OptionCode, &[u8])>,
) -> Result<(), Malformed> {
    let original = message.clone();
    let parsed = Message::parse(&original)?;
    let edns = parsed.edns();
    super::strip_opt(message)?;
    let opt_start = message.len();
    let kept = edns.iter().flat_map(Edns::options).filter(|(code, _)| keep(*code));
    let udp_size = edns.map_or(SAFE_UDP_SIZE, |edns| edns.udp_size);
    push_opt(message, udp_size, false, kept.chain(added));
    if let Some(opt) = parsed.opt() {
        // The TTL field holds the upper reply code, the version and the flags.
        message[opt_start + 5..opt_start + 9].copy_from_slice(&opt.ttl.to_be_bytes());
    }
    Ok(())
}
