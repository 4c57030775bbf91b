//! `chaos`: the server's version and host name, in class CH.

use std::collections::BTreeSet;

use super::Setup;
use super::common::host_name;
use crate::chain::{Plugin, Request, Skipping, Step};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::wire::{Class, Owner, Rcode, RecordType, Reply, Section};

const VERSION: &str = concat!("unloop-", env!("CARGO_PKG_VERSION"));

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directives.iter().try_for_each(|directive| directive.no_options())?;
    let mut words = directives.iter().take(1).flat_map(|first| &first.args).map(Token::as_str);
    let version = words.next().unwrap_or(VERSION).into();
    let authors = words.collect::<BTreeSet<_>>().into_iter().map(Into::into).collect();
    setup.settings.all_classes = true;
    setup.add(Chaos { version: [version], host: [host_name()], authors });
    Ok(())
}

/// The TXT strings for each name that `chaos` answers.
struct Chaos {
    version: [Vec<u8>; 1],
    host: [Vec<u8>; 1],
    authors: Vec<Vec<u8>>,
}

impl Plugin for Chaos {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let query = request.query;
        if query.qclass != Class::CH || query.qtype != RecordType::TXT {
            return Step::Next;
        }
        let texts = match query.name().wire() {
            b"\x07version\x04bind\0" | b"\x07version\x06server\0" => self.version.as_slice(),
            b"\x08hostname\x04bind\0" | b"\x02id\x06server\0" => &self.host,
            b"\x07authors\x04bind\0" => &self.authors,
            _ => return Step::Next,
        };
        let mut reply = Reply::new(reply, query, Rcode::NOERROR);
        for text in texts {
            let length = u8::try_from(text.len()).unwrap_or(u8::MAX);
            let data = [&[length], &text[..length.into()]];
            reply.record(Section::Answer, Owner::Question, RecordType::TXT, 0, &data);
        }
        Step::Reply
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::PassedOn
    }
}
