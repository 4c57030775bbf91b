//! `rewrite edns0`: the rules that change a query's EDNS options.

use data_encoding::HEXLOWER_PERMISSIVE;
use ipnet::IpNet;
use std::net::IpAddr;

use super::rule::usage;
use crate::chain::Request;
use crate::corefile::{Diagnostic, Token};
use crate::dns::wire::{Message, OptionCode, RecordType, push_opt, strip_opt};
use crate::plugins::common::{lowered, parse_unsigned};
use crate::plugins::metadata::Metadata;

/// The size that CoreDNS gives an OPT that it adds.
const ADDED_UDP_SIZE: u16 = 4096;

pub type Options = Vec<(OptionCode, Vec<u8>)>;

/// The query as rewritten by the rules so far.
pub struct QueryValues<'a> {
    pub name: &'a str,
    pub qtype: RecordType,
    pub request: &'a Request<'a>,
    pub metadata: &'a Metadata,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Set,
    Append,
    Replace,
    Unset,
}

const VERBS: [(&str, Verb); 4] = [
    ("set", Verb::Set),
    ("append", Verb::Append),
    ("replace", Verb::Replace),
    ("unset", Verb::Unset),
];

type Variable = fn(&QueryValues<'_>) -> Vec<u8>;

const VARIABLES: [(&str, Variable); 7] = [
    ("{qname}", |query| query.name.into()),
    ("{qtype}", |query| query.qtype.0.to_be_bytes().into()),
    ("{client_ip}", |query| octets(query.request.client.peer.ip())),
    ("{client_port}", |query| query.request.client.peer.port().to_be_bytes().into()),
    ("{protocol}", |query| query.request.client.protocol.as_str().into()),
    ("{server_ip}", |query| octets(query.request.client.local.ip())),
    ("{server_port}", |query| query.request.client.local.port().to_be_bytes().into()),
];

enum Data {
    Fixed(Vec<u8>),
    Variable(Variable),
    Label(String),
    Subnet { v4_bits: u8, v6_bits: u8 },
}

pub struct OptionRule {
    verb: Verb,
    code: OptionCode,
    data: Data,
    reverts: bool,
}

/// Undoes a rule in the reply.
pub struct Revert {
    code: OptionCode,
    /// What the client had sent.
    original: Option<Vec<u8>>,
}

impl OptionRule {
    pub fn parse(field: &Token, words: &[Token]) -> Result<Self, Diagnostic> {
        let [kind, verb, values @ ..] = words else {
            return Err(usage(field, "local|nsid|subnet set|append|replace|unset ..."));
        };
        let verb = lowered(verb).choice("action", &VERBS)?;
        let (values, reverts) = match values {
            [values @ .., last] if last.as_str() == "revert" && verb != Verb::Unset => {
                (values, true)
            }
            _ => (values, false),
        };
        let nothing = Data::Fixed(Vec::new());
        let (code, data) = match (lowered(kind).as_str(), verb == Verb::Unset, values) {
            ("local", true, [code]) => (parse_code(code)?, nothing),
            ("local", false, [code, data]) => (parse_code(code)?, Data::parse(data)?),
            ("local", ..) => return Err(usage(field, "local ACTION CODE [DATA] [revert]")),
            ("nsid", _, []) => (OptionCode::NSID, nothing),
            ("nsid", ..) => return Err(usage(field, "nsid ACTION [revert]")),
            ("subnet", true, []) => (OptionCode::CLIENT_SUBNET, nothing),
            ("subnet", false, [v4, v6]) => {
                let (v4_bits, v6_bits) = (parse_bits(v4, 32)?, parse_bits(v6, 128)?);
                (OptionCode::CLIENT_SUBNET, Data::Subnet { v4_bits, v6_bits })
            }
            ("subnet", ..) => return Err(usage(field, "subnet ACTION [V4BITS V6BITS] [revert]")),
            _ => return Err(kind.unknown("kind of option", &["local", "nsid", "subnet"])),
        };
        Ok(Self { verb, code, data, reverts })
    }

    /// The metadata label that it reads, if any.
    pub fn label(&self) -> Option<&str> {
        if let Data::Label(label) = &self.data { Some(label) } else { None }
    }

    /// Changes `options`, and adds any undo step to `reverts`. Returns whether the rule matched.
    pub fn apply(
        &self,
        query: &QueryValues<'_>,
        options: &mut Options,
        reverts: &mut Vec<Revert>,
    ) -> bool {
        let Some(new) = self.data.bytes(query) else { return false };
        let present = options.iter_mut().find(|(code, _)| *code == self.code);
        let original = match (self.verb, present) {
            (Verb::Unset, _) => {
                options.retain(|(code, _)| *code != self.code);
                return true;
            }
            (Verb::Set | Verb::Replace, Some((_, data))) => Some(std::mem::replace(data, new)),
            (Verb::Replace, None) => return false,
            // Only fixed data may be appended beside an option with the same code.
            (Verb::Append, Some(_)) if !matches!(self.data, Data::Fixed(_)) => return false,
            (Verb::Set | Verb::Append, _) => {
                options.push((self.code, new));
                None
            }
        };
        if self.reverts {
            reverts.push(Revert { code: self.code, original });
        }
        true
    }
}

impl Revert {
    pub fn apply(self, options: &mut Options) {
        let Some(index) = options.iter().position(|(code, _)| *code == self.code) else { return };
        match self.original {
            Some(data) => options[index].1 = data,
            None => drop(options.remove(index)),
        }
    }
}

impl Data {
    fn parse(word: &Token) -> Result<Self, Diagnostic> {
        let text = word.as_str();
        if text.starts_with('{') && text.ends_with('}') {
            let label = &text[1..text.len() - 1];
            if label.find('/').is_some_and(|slash| slash > 0 && slash + 1 < label.len()) {
                return Ok(Self::Label(label.to_owned()));
            }
            return word.choice("variable", &VARIABLES).map(Self::Variable);
        }
        let Some(digits) = text.strip_prefix("0x") else { return Ok(Self::Fixed(text.into())) };
        let data = HEXLOWER_PERMISSIVE.decode(digits.as_bytes());
        data.map(Self::Fixed).map_err(|_| word.error(format!("`{text}` is not whole bytes in hex")))
    }

    /// `None` if a label has no value, or an empty one.
    fn bytes(&self, query: &QueryValues<'_>) -> Option<Vec<u8>> {
        Some(match *self {
            Self::Label(ref label) => {
                query.metadata.get(label, query.request).filter(|it| !it.is_empty())?.into()
            }
            Self::Fixed(ref data) => data.clone(),
            Self::Variable(read) => read(query),
            Self::Subnet { v4_bits, v6_bits } => match query.request.client.peer.ip() {
                client @ IpAddr::V4(_) => subnet(1, client, v4_bits),
                client @ IpAddr::V6(_) => subnet(2, client, v6_bits),
            },
        })
    }
}

/// The data of a client subnet option (RFC 7871 section 6).
fn subnet(family: u8, client: IpAddr, bits: u8) -> Vec<u8> {
    let network = IpNet::new(client, bits).map_or(client, |network| network.network());
    let significant = octets(network).into_iter().take(bits.div_ceil(8).into());
    [0, family, bits, 0].into_iter().chain(significant).collect()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

fn parse_code(word: &Token) -> Result<OptionCode, Diagnostic> {
    let code = parse_unsigned(word.as_str(), 0).and_then(|code| code.try_into().ok());
    let message = || format!("`{}` is not a 16-bit option code", word.text);
    code.map(OptionCode).ok_or_else(|| word.error(message()))
}

fn parse_bits(word: &Token, most: u8) -> Result<u8, Diagnostic> {
    let bits = parse_unsigned(word.as_str(), 0).and_then(|bits| u8::try_from(bits).ok());
    bits.filter(|&bits| bits <= most).map_or_else(|| word.integer(0..=most), Ok)
}

pub fn read_options(message: &[u8]) -> Options {
    let edns = Message::parse(message).ok().and_then(|message| message.edns());
    edns.iter().flat_map(|edns| edns.options()).map(|(code, data)| (code, data.into())).collect()
}

/// Gives a message an OPT with these options. The other fields of any OPT that it had are kept.
pub fn write_options(message: &mut Vec<u8>, options: &Options) {
    let Ok(parsed) = Message::parse(message) else { return };
    let udp_size = parsed.edns().map_or(ADDED_UDP_SIZE, |edns| edns.udp_size);
    let code_and_flags = parsed.opt().map_or(0, |opt| opt.ttl);
    if strip_opt(message).is_ok() {
        push_opt(message, udp_size, false, options.iter().map(|(code, data)| (*code, &data[..])));
        if let Some(opt) = Message::parse(message).ok().and_then(|message| message.opt()) {
            opt.set_ttl(message, code_and_flags);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_shows_no_bit_beyond_its_length() {
        assert_eq!(subnet(1, [192, 0, 255, 9].into(), 20), [0, 1, 20, 0, 192, 0, 240]);
        assert_eq!(subnet(2, "2001:db8::1".parse().unwrap(), 0), [0, 2, 0, 0]);
    }
}
