//! The placeholders of a log format.

use std::fmt::{self, Display};
use std::net::IpAddr;

use super::outcome::ReplyType;
use crate::chain::Request;
use crate::dns::wire::{Flag, Message, header};
use crate::plugins::metadata::Metadata;
use crate::support::log::{self, Field, Level};

const COMMON: &str = "{remote}:{port} - {>id} \"{type} {class} {name} {proto} {size} {>do} \
                      {>bufsize}\" {rcode} {>rflags} {rsize} {duration}";
/// Logged in place of a missing value.
const ABSENT: &str = "-";

type FieldWriter = fn(&LogLine<'_>, &mut fmt::Formatter<'_>) -> fmt::Result;

const FIELDS: [(&str, FieldWriter); 16] = [
    ("{remote}", |line, f| address(line.request.client.peer.ip(), f)),
    ("{local}", |line, f| address(line.request.client.local.ip(), f)),
    ("{port}", |line, f| line.request.client.peer.port().fmt(f)),
    ("{proto}", |line, f| line.request.client.protocol.as_str().fmt(f)),
    ("{name}", |line, f| line.request.query.name().fmt(f)),
    ("{type}", |line, f| line.request.query.qtype.fmt(f)),
    ("{class}", |line, f| line.request.query.qclass.fmt(f)),
    ("{size}", |line, f| line.request.query.bytes().len().fmt(f)),
    ("{>id}", |line, f| line.request.query.id().fmt(f)),
    ("{>opcode}", |line, f| header::opcode(line.request.query.bytes()).fmt(f)),
    ("{>do}", |line, f| line.request.query.dnssec_ok().fmt(f)),
    ("{>bufsize}", |line, f| line.request.query.size_limit(line.request.client.protocol).fmt(f)),
    ("{rsize}", |line, f| line.reply.map_or(0, |reply| reply.bytes().len()).fmt(f)),
    ("{rcode}", |line, f| match line.reply {
        Some(reply) => reply.rcode().fmt(f),
        None => f.write_str(ABSENT),
    }),
    ("{>rflags}", |line, f| match line.reply {
        Some(reply) => flags(reply.bytes(), f),
        None => f.write_str(ABSENT),
    }),
    ("{duration}", |line, f| {
        write!(f, "{}s", line.request.client.received.elapsed().as_secs_f64())
    }),
];

const FLAGS: [(Flag, &str); 8] = [
    (Flag::Response, "qr"),
    (Flag::Authoritative, "aa"),
    (Flag::Truncated, "tc"),
    (Flag::RecursionDesired, "rd"),
    (Flag::RecursionAvailable, "ra"),
    (Flag::Zero, "z"),
    (Flag::AuthenticData, "ad"),
    (Flag::CheckingDisabled, "cd"),
];

enum Piece {
    Text(String),
    Field(FieldWriter),
    Label(String, Metadata),
}

pub struct Format(Vec<Piece>);

impl Format {
    /// Anything that is not a known placeholder is kept as it is written.
    pub fn parse(text: &str, metadata: &Metadata) -> Self {
        let text = text.replace("{combined}", "{common} \"{>opcode}\"").replace("{common}", COMMON);
        let mut pieces = Vec::new();
        for part in text.split_inclusive('}') {
            let (before, placeholder) = part.split_at(part.rfind('{').unwrap_or(0));
            let label = placeholder.strip_prefix("{/").and_then(|rest| rest.strip_suffix('}'));
            pieces.push(Piece::Text(before.to_owned()));
            pieces.push(match (FIELDS.iter().find(|(name, _)| *name == placeholder), label) {
                (Some((_, field)), _) => Piece::Field(*field),
                (None, Some(label)) => Piece::Label(label.to_owned(), metadata.clone()),
                (None, None) => Piece::Text(placeholder.to_owned()),
            });
        }
        Self(pieces)
    }

    /// The metadata labels that it reads.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Label(label, _) => Some(label.as_str()),
            Piece::Text(_) | Piece::Field(_) => None,
        })
    }
}

/// Displays as one query's line.
pub struct LogLine<'a> {
    pub format: &'a Format,
    pub request: &'a Request<'a>,
    /// `None` if the query was dropped.
    pub reply: Option<Message<'a>>,
}

impl LogLine<'_> {
    fn label(&self, label: &str, metadata: &Metadata) -> Option<String> {
        let reply_type = || ReplyType::of(self.reply.as_ref(), self.request.query);
        match label {
            "log/type" if metadata.is_on() => Some(reply_type().as_str().to_owned()),
            "log/class" if metadata.is_on() => Some(reply_type().class().as_str().to_owned()),
            _ => metadata.get(label, self.request),
        }
    }

    pub fn write(&self) {
        if log::format() == log::Format::Text {
            return log::info!("{self}");
        }
        let (query, client) = (self.request.query, self.request.client);
        let rcode = self.reply.map(|reply| reply.rcode());
        let fields = [
            ("plugin", Field::Text(&"log")),
            ("client_ip", Field::Text(&client.peer.ip())),
            ("client_port", Field::Bare(&client.peer.port())),
            ("qname", Field::Text(&query.name())),
            ("qtype", Field::Text(&query.qtype)),
            ("qclass", Field::Text(&query.qclass)),
            ("protocol", Field::Text(&client.protocol.as_str())),
            ("id", Field::Bare(&query.id())),
            ("opcode", Field::Bare(&header::opcode(query.bytes()))),
            ("request_size", Field::Bare(&query.bytes().len())),
            ("dnssec_ok", Field::Bare(&query.dnssec_ok())),
            ("bufsize", Field::Bare(&query.size_limit(client.protocol))),
            ("rcode", rcode.as_ref().map_or(Field::Null, |rcode| Field::Text(rcode))),
            ("response_size", Field::Bare(&self.reply.map_or(0, |reply| reply.bytes().len()))),
            ("duration_seconds", Field::Bare(&client.received.elapsed().as_secs_f64())),
        ];
        log::write_with(Level::Info, format_args!("{self}"), &fields);
    }
}

impl Display for LogLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.format.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Field(field) => field(self, f),
            Piece::Label(label, metadata) => {
                f.write_str(self.label(label, metadata).as_deref().unwrap_or(ABSENT))
            }
        })
    }
}

fn address(address: IpAddr, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match address {
        IpAddr::V4(address) => address.fmt(f),
        IpAddr::V6(address) => write!(f, "[{address}]"),
    }
}

fn flags(reply: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut separator = "";
    for (_, word) in FLAGS.iter().filter(|(flag, _)| header::flag(reply, *flag)) {
        write!(f, "{}{word}", std::mem::replace(&mut separator, ","))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::chain::{Client, ServerZone};
    use crate::dns::wire::{Name, Protocol, Query, RecordType, build_query};

    /// The line for a query from an IPv6 client that got no reply.
    fn line(format: &str) -> String {
        let packet = build_query("a.test".parse::<Name>().unwrap().as_ref(), RecordType(999));
        let client = Client {
            clock: None,
            peer: "[2001:db8::1]:4000".parse().unwrap(),
            local: "192.0.2.1:53".parse().unwrap(),
            protocol: Protocol::Tcp,
            received: Instant::now(),
        };
        let server_zone =
            ServerZone { index: 0, server: String::new(), zone: Name::root(), view: "".into() };
        let query = Query::parse(&packet).unwrap();
        let request = Request {
            query: &query,
            original: None,
            client: &client,
            server_zone: &server_zone,
            provenance: None,
            trace: None,
        };
        LogLine {
            format: &Format::parse(format, &Metadata::default()),
            request: &request,
            reply: None,
        }
        .to_string()
    }

    #[test]
    fn the_combined_format_extends_the_common_one() {
        let line = line("{combined}");
        let start = "[2001:db8::1]:4000 - 0 \"TYPE999 IN a.test. tcp 24 false 65535\" - - 0 ";
        assert!(line.starts_with(start) && line.ends_with("s \"0\""), "{line}");
    }

    #[test]
    fn placeholders_are_found_among_other_braces() {
        assert_eq!(line(r#"{"to":"{local}"}"#), r#"{"to":"192.0.2.1"}"#);
        assert_eq!(line("{/forward/upstream} {nope} } {name"), "- {nope} } {name");
    }
}
