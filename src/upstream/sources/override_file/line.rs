//! One line of the override file: its words, its comment, and what it is about.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use ipnet::IpNet;

use crate::corefile::{Diagnostic, Location, Source};
use crate::dns::wire::{Name, to_ascii};
use crate::support::text::{self, OddCharacter};
use crate::upstream::sources::address::Target;

const KEYWORDS: [&str; 4] = ["nameserver", "forward", "fallback", "host"];
/// The rest of resolv.conf's vocabulary, on Linux and the BSDs.
const IGNORED: [&str; 6] = ["search", "domain", "options", "sortlist", "lookup", "family"];

pub(super) struct Line<'a> {
    path: &'a Path,
    pub number: u32,
    /// Everything, including the line's end.
    pub raw: &'a [u8],
    /// From `#` or `;` up to the line's end. It may hold any bytes.
    pub comment: &'a [u8],
    /// What precedes the comment.
    text: String,
}

/// What a line says. The words are slices of the line, and are yet to be checked.
pub(super) enum Statement<'a> {
    Nothing,
    /// A keyword that only a resolv.conf has a use for.
    Ignored(&'a str),
    Forward {
        zones: Vec<Name>,
        upstreams: Vec<&'a str>,
    },
    Fallback {
        upstreams: Vec<&'a str>,
    },
    Host {
        address: &'a str,
        names: Vec<&'a str>,
    },
}

/// The bytes are those of [`text::decode`] or [`text::edit_encoded`].
pub(super) fn lines<'a>(path: &'a Path, bytes: &'a [u8]) -> impl Iterator<Item = Line<'a>> {
    let end = text::line_end(bytes);
    bytes.split_inclusive(move |byte| *byte == end).zip(1..).map(move |(raw, number)| {
        let content = raw.trim_ascii_end();
        let (text, comment) = content.split_at(comment_start(content));
        Line { path, number, raw, comment, text: String::from_utf8_lossy(text).into_owned() }
    })
}

/// In dnsmasq's `10.0.0.1#5353` the `#` starts a port. Taking it for a comment would send queries
/// to port 53 in silence, so it stays in the word, which is then refused.
fn comment_start(line: &[u8]) -> usize {
    let is_port = |at: usize| {
        let mut after = line[at + 1..].split(|byte| byte.is_ascii_whitespace() || *byte == b',');
        let mut before = line[..at].rsplit(|byte| byte.is_ascii_whitespace() || *byte == b',');
        let (before, after) = (before.next().unwrap_or(b""), after.next().unwrap_or(b""));
        str::from_utf8(before).is_ok_and(|word| word.parse::<IpAddr>().is_ok())
            && str::from_utf8(after).is_ok_and(|word| word.parse::<u16>().is_ok())
    };
    let starts = |&at: &usize| line[at] == b';' || (line[at] == b'#' && !is_port(at));
    (0..line.len()).find(starts).unwrap_or(line.len())
}

pub(super) fn is_separator(c: char) -> bool {
    text::is_space(c) || c == ','
}

impl Line<'_> {
    fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split(is_separator).filter(|word| !word.is_empty())
    }

    pub fn statement(&self) -> Result<Statement<'_>, Diagnostic> {
        let mut words = self.words();
        let Some(first) = words.next() else { return Ok(Statement::Nothing) };
        let root = || vec![Name::root()];
        Ok(match first.to_ascii_lowercase().as_str() {
            "nameserver" => Statement::Forward { zones: root(), upstreams: words.collect() },
            "fallback" => Statement::Fallback { upstreams: words.collect() },
            "forward" => {
                let zone = words.next().ok_or_else(|| self.incomplete())?;
                let zones = parse_zones(zone).map_err(|error| self.place(zone, error))?;
                Statement::Forward { zones, upstreams: words.collect() }
            }
            "host" => {
                let address = words.next().ok_or_else(|| self.incomplete())?;
                Statement::Host { address, names: words.collect() }
            }
            keyword if IGNORED.contains(&keyword) => Statement::Ignored(first),
            _ if first.starts_with(|c: char| c.is_ascii_digit())
                || first.parse::<Target>().is_ok() =>
            {
                Statement::Forward { zones: root(), upstreams: self.words().collect() }
            }
            _ => return Err(self.place(first, unknown_keyword(first))),
        })
    }

    /// The error for a line that stops too early.
    pub fn incomplete(&self) -> Diagnostic {
        let keyword = self.words().next().unwrap_or(&self.text);
        let rest = match keyword.to_ascii_lowercase().as_str() {
            "forward" => "ZONE UPSTREAM...",
            "host" => "IP NAME...",
            _ => "UPSTREAM...",
        };
        let error = Diagnostic::unplaced(format!("this `{keyword}` line is incomplete"));
        self.place(keyword, error.help(format!("write `{keyword} {rest}`")))
    }

    /// Points `error` at `word`, which is one of this line's.
    pub fn place(&self, word: &str, error: Diagnostic) -> Diagnostic {
        let start = word.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        let source = Source { name: self.path.display().to_string(), text: self.text.clone() };
        let span = start..start + word.len();
        Diagnostic {
            at: Some(Location { source: Arc::new(source), line: self.number, span }),
            message: OddCharacter::explain(word, error.message),
            help: error.help,
        }
    }
}

fn unknown_keyword(word: &str) -> Diagnostic {
    let error = Diagnostic::unplaced(format!("unknown keyword `{word}`"));
    match word.split_once(['=', ':']) {
        Some((keyword, _)) if KEYWORDS.contains(&keyword.to_ascii_lowercase().as_str()) => {
            error.help(format!("put only a space after `{keyword}`"))
        }
        _ => error.suggest(word, &KEYWORDS),
    }
}

pub(super) fn parse_upstream(word: &str) -> Result<Target, Diagnostic> {
    word.parse::<Target>().map_err(|error| {
        let refusal = Diagnostic::unplaced(error.message);
        error.help.into_iter().fold(refusal, Diagnostic::help)
    })
}

pub(super) fn parse_address(word: &str) -> Result<IpAddr, Diagnostic> {
    let message = || OddCharacter::explain(word, format!("`{word}` is not an IP address"));
    word.parse().map_err(|_| Diagnostic::unplaced(message()))
}

/// A domain, or the reverse zones of a CIDR.
pub(super) fn parse_zones(word: &str) -> Result<Vec<Name>, Diagnostic> {
    match word.parse::<IpNet>() {
        Ok(network) => Ok(Name::reverse_zones(network)),
        Err(_) if word == "." => Ok(vec![Name::root()]),
        Err(_) => Ok(vec![parse_domain(word, "zone")?]),
    }
}

pub(super) fn parse_host_name(word: &str) -> Result<Name, Diagnostic> {
    parse_domain(word, "host name")
}

/// DNS allows any byte in a name, but here an odd one is a mistake that would never match a query.
fn parse_domain(word: &str, what: &str) -> Result<Name, Diagnostic> {
    let refuse = |cause: &str| Diagnostic::unplaced(format!("`{word}` is not a {what}: {cause}"));
    // The slash is for RFC 2317's reverse zones, such as 0/26.2.0.192.in-addr.arpa.
    let is_odd = |c: &char| !c.is_ascii_alphanumeric() && !"-_./".contains(*c);
    if word.split('/').next().is_some_and(|head| head.parse::<Target>().is_ok()) {
        return Err(refuse("it is an address").help(
            "lines read `forward ZONE UPSTREAM...` and `host IP NAME...`; a network is IP/LENGTH",
        ));
    }
    let ascii = to_ascii(word).map_err(|error| refuse(&error.to_string()))?;
    match ascii.chars().find(is_odd) {
        Some('*') => Err(refuse("there are no wildcards").help("a zone covers all names under it")),
        Some(c) => Err(refuse(&format!("it holds {c:?}"))),
        None => ascii.parse::<Name>().map_err(|error| refuse(&error.to_string())),
    }
}
