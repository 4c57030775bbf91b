//! Applying the override along a chain of aliases.
//!
//! An upstream that answers with an alias also resolves its target, and knows nothing of the
//! override. If the target has a `host` line or a `forward` line of its own, that decides the rest.

use super::host_lines::write_host_reply;
use crate::chain::{Outcome, Request, Step};
use crate::dns::wire::{
    Class, Flag, Malformed, Message, Name, Query, Rebuilder, Record, RecordType, Section, header,
};
use crate::upstream::OverriddenNames;

/// Passes an upstream's reply on, corrected if an alias in it leads to an overridden name.
pub(super) fn follow(names: &OverriddenNames, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
    let query = request.query;
    if query.qclass != Class::IN || query.is_signed() || query.qtype.is_transfer() {
        return Step::Reply;
    }
    let Some((hops, target)) = first_overridden(names, query, reply) else {
        if let Ok(Some(corrected)) = without_overridden_additionals(names, query, reply) {
            *reply = corrected;
        }
        return Step::Reply;
    };
    let for_target = query.with_question(target.as_ref(), query.qtype, query.qclass);
    let aliases = std::mem::take(reply);
    let is_host = Query::parse(&for_target).is_ok_and(|it| write_host_reply(names, &it, reply));
    if is_host {
        return join(&aliases, hops, reply);
    }
    let then = Box::new(move |_: &Request<'_>, outcome, reply: &mut Vec<u8>| match outcome {
        Outcome::Answered => join(&aliases, hops, reply),
        // Fail too: the upstream's own address for the target would be wrong.
        failed => failed.into(),
    });
    Step::Lookup { query: for_target, then }
}

/// The first target that the override sends elsewhere, and how many aliases lead to it.
fn first_overridden(
    names: &OverriddenNames,
    query: &Query<'_>,
    reply: &[u8],
) -> Option<(usize, Name)> {
    if matches!(query.qtype, RecordType::CNAME | RecordType::ANY) {
        return None;
    }
    let targets = Message::parse(reply).ok()?.aliases().map(|(_, target)| target);
    (1..).zip(targets).find(|(_, target)| is_elsewhere(names, query, target))
}

fn is_elsewhere(names: &OverriddenNames, query: &Query<'_>, target: &Name) -> bool {
    let zone = names.zone_of(target.as_ref());
    names.with_host(target.as_ref(), |_| ()).is_some()
        || zone.is_some() && zone != names.zone_of(query.name())
}

/// The reply without the addresses that it offers for overridden names, such as SRV targets, if it
/// has any. The client then asks for them.
fn without_overridden_additionals(
    names: &OverriddenNames,
    query: &Query<'_>,
    reply: &[u8],
) -> Result<Option<Vec<u8>>, Malformed> {
    let message = Message::parse(reply)?;
    let is_wrong = |record: &Record| {
        record.is_additional_address()
            && message.name_at(record.start).is_ok_and(|owner| is_elsewhere(names, query, &owner))
    };
    if !message.records().any(|record| is_wrong(&record)) {
        return Ok(None);
    }
    let mut corrected = Rebuilder::new(&message);
    message
        .records()
        .filter(|record| !is_wrong(record))
        .try_for_each(|record| corrected.copy(&message, &record))?;
    Ok(Some(corrected.finish()))
}

/// Puts the first `hops` aliases of one reply in front of the reply for their target.
fn join(aliases: &[u8], hops: usize, reply: &mut Vec<u8>) -> Step {
    let joined = || {
        let (aliases, rest) = (Message::parse(aliases)?, Message::parse(reply)?);
        let mut joined = Rebuilder::new(&aliases);
        let dnames = aliases.answers().filter(|record| record.rtype == RecordType::DNAME);
        for record in dnames.chain(aliases.aliases().take(hops).map(|(record, _)| record)) {
            joined.copy(&aliases, &record)?;
        }
        let is_kept = |section, rtype| section != Section::Additional || rtype == RecordType::OPT;
        for record in rest.records().filter(|record| is_kept(record.section, record.rtype)) {
            joined.copy(&rest, &record)?;
        }
        // The reply may hold only for the client's subnet, which the cache must be told.
        if let Some(opt) =
            aliases.opt().filter(|_| rest.opt().is_none() && aliases.rcode().0 <= 0xf)
        {
            joined.copy(&aliases, &opt)?;
        }
        Ok::<_, Malformed>(joined.finish())
    };
    let Ok(mut joined) = joined() else {
        return Step::servfail("a reply with aliases is malformed");
    };
    header::set_rcode(&mut joined, header::rcode(reply));
    header::set_flag(&mut joined, Flag::AuthenticData, false);
    if header::flag(reply, Flag::Truncated) {
        header::set_flag(&mut joined, Flag::Truncated, true);
    }
    *reply = joined;
    Step::Reply
}
