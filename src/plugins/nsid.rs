//! `nsid`: names this server to the clients that ask (RFC 5001).

use super::Setup;
use super::common::host_name;
use crate::chain::{Outcome, Plugin, Request, Skipping};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::wire::{OptionCode, add_option};

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    let words: Vec<_> = directive.args.iter().map(Token::as_str).collect();
    setup.add(Nsid(if words.is_empty() { host_name() } else { words.join(" ").into_bytes() }));
    Ok(())
}

struct Nsid(Vec<u8>);

impl Plugin for Nsid {
    fn on_reply(&self, request: &Request<'_>, outcome: &mut Outcome, reply: &mut Vec<u8>) {
        let query = request.query;
        let asked = query.edns.is_some_and(|edns| edns.option(OptionCode::NSID).is_some());
        if asked && !query.is_signed() && !matches!(outcome, Outcome::Dropped) {
            // A malformed reply is dealt with when it is fitted to the client.
            let _ = add_option(reply, OptionCode::NSID, &self.0);
        }
    }

    fn skipping(&self) -> Skipping<'_> {
        Skipping::All
    }
}
