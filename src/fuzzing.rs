//! Entry points for the fuzz targets. Each panics if its input breaks a promise.

use std::path::Path;

use crate::corefile::{Corefile, Diagnostic, Severity};
use crate::dns::wire::{
    self, Flag, Message, Name, OptionCode, Protocol, Query, Rcode, RecordType, Reply, header,
};
use crate::upstream::sources::address::Target;
use crate::upstream::sources::override_file::{Change, Override, Subject};
use crate::upstream::sources::resolv_conf::ResolvConf;

pub use crate::cache::snapshot::fuzz::cache_file;
pub use crate::plugins::hosts::fuzz as hosts;

/// In a directory that does not exist, so that only snippets can be imported.
const COREFILE: &str = "absent/Corefile";

/// A length byte, that much of a client's query, and then an upstream's reply.
pub fn wire(input: &[u8]) {
    let Some((&length, rest)) = input.split_first() else { return };
    let (packet, reply) = rest.split_at(rest.len().min(length.into()));
    let message = Message::parse(reply).ok();
    message.inspect(|message| inspect_reply(message));
    let query = match Query::parse(packet) {
        Ok(query) => query,
        Err(refusal) => {
            let is_answered = refusal.reply(packet).is_some();
            return assert!(!is_answered || !header::flag(packet, Flag::Response));
        }
    };
    assert_eq!(query.name().to_string().parse::<Name>(), Ok(query.name().to_name()));
    let copy = query.with_question(query.name(), query.qtype, query.qclass);
    assert!(Query::parse(&copy).is_ok_and(|copy| copy.same_question(packet)));

    let mut answer = Vec::new();
    match message.filter(|_| query.same_question(reply)) {
        Some(message) => answer.extend(&reply[..message.end()]),
        None => drop(Reply::new(&mut answer, &query, Rcode::SERVFAIL)),
    }
    let limit = query.size_limit(Protocol::Udp);
    query.adopt(&mut answer);
    wire::fit_to_client(&query, limit, &mut answer);
    let sent = Message::parse(&answer).expect("what goes to a client is well formed");
    assert!(answer.len() <= limit && query.same_question(&answer));
    assert!(query.is_signed() || sent.opt().is_some() == query.edns.is_some());
}

fn inspect_reply(message: &Message<'_>) {
    message.kind(RecordType::A);
    message.edns().map(|edns| edns.is_scoped_to_subnet());
    message.records().for_each(|record| drop(message.name_at(record.start)));
    message.aliases().count();
    if let Some(expanded) = wire::expand_names(message) {
        assert!(Message::parse(&expanded).is_ok_and(|it| wire::expand_names(&it).is_none()));
    }
    let whole = &message.bytes()[..message.end()];
    let mut stripped = whole.to_vec();
    if wire::strip_opt(&mut stripped).is_ok() {
        assert!(Message::parse(&stripped).is_ok_and(|message| message.opt().is_none()));
    }
    let mut extended = whole.to_vec();
    if wire::add_option(&mut extended, OptionCode::NSID, b"id").is_ok() {
        assert!(Message::parse(&extended).is_ok_and(|message| message.opt().is_some()));
    }
}

/// The grammar, its round trip through the flattened form, and every directive's own parser.
pub fn corefile(input: &[u8]) {
    let text = crate::support::text::decode(input);
    if names_outside_file(&text.replace('\r', "")) {
        return;
    }
    let parse = |bytes| Corefile::parse(Path::new(COREFILE), bytes, 53);
    let parsed = match parse(input) {
        Ok(parsed) => parsed,
        Err(error) => return report(&error),
    };
    let flat = parsed.flattened();
    let again = parse(flat.as_bytes()).expect("the flattened form parses");
    assert_eq!(again.outline(), parsed.outline());
    match crate::cli::check_corefile_text(Path::new(COREFILE), &text) {
        Ok(warnings) => warnings.iter().for_each(report),
        Err(error) => report(&error),
    }
}

/// A finding must not depend on this machine's files.
fn names_outside_file(text: &str) -> bool {
    let ends_in_word =
        |before: &str| before.ends_with(|c: char| c.is_alphanumeric() || ":/".contains(c));
    text.contains("..") || text.match_indices('/').any(|(at, _)| !ends_in_word(&text[..at]))
}

/// The parser, and edits: each must change its own subject and nothing else.
pub fn override_file(input: &[u8]) {
    let path = Path::new("upstreams.conf");
    let before = match Override::parse(path, input) {
        Ok(parsed) => parsed,
        Err(error) => return report(&error),
    };
    for (target, _) in before.zones.values().flatten().chain(&before.fallback) {
        assert_eq!(target.to_string().parse::<Target>().ok().as_ref(), Some(target));
    }
    let zone = before.zones.keys().next().cloned().unwrap_or_else(Name::root);
    let subject = Subject::zone(&zone.to_string()).expect("a zone that was read can be named");
    let change = Change::set(subject, &["::1"]).expect("the upstream is valid");
    if crate::support::text::edit_encoded(input, <[u8]>::to_vec).is_none() {
        return assert!(change.rewrite(path, input).is_err());
    }
    let edited = change.rewrite(path, input).expect("a good file can be edited");
    let after = Override::parse(path, &edited).expect("an edited file loads");

    let mut expected = before;
    expected.zones.insert(zone, vec![("::1".parse().expect("the upstream is valid"), 0)]);
    assert_eq!(without_lines(after), without_lines(expected));
}

fn without_lines(mut parsed: Override) -> Override {
    let upstreams = parsed.zones.values_mut().flatten().chain(&mut parsed.fallback);
    upstreams.for_each(|(_, line)| *line = 0);
    parsed
}

pub fn resolv_conf(input: &[u8]) {
    for (server, _) in ResolvConf::parse(input).nameservers {
        assert_eq!(server.to_string().parse::<Target>().ok(), Some(Target::Server(server)));
    }
}

fn report(diagnostic: &Diagnostic) {
    diagnostic.render(Severity::Error);
    assert!(!diagnostic.to_string().contains(char::is_control));
}
