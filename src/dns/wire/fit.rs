//! The last step of every reply: give it the OPT and the size that its client asked for.

use super::{
    CLASSIC_UDP_SIZE, Edns, ErrorCode, Flag, Malformed, Message, OptionCode, Query, Rcode, Reply,
    Section, header, push_opt, retain_options, strip_opt,
};

/// The options that CoreDNS hands back to the client when a reply has no OPT of its own.
const ECHOED: [OptionCode; 5] = [
    OptionCode::NSID,
    OptionCode::EXPIRE,
    OptionCode::COOKIE,
    OptionCode::TCP_KEEPALIVE,
    OptionCode::PADDING,
];

/// Makes `reply` fit the client that sent `query`, in at most `limit` bytes.
///
/// The reply gets an OPT only if the query had one. If too large, it keeps as many whole records as
/// fit, and TC is set. `reply` must end at its last record ([`Message::end`]), so that a cache hit
/// need not be parsed.
#[inline]
pub fn fit_to_client(query: &Query<'_>, limit: usize, reply: &mut Vec<u8>) {
    if fit(query, limit, reply).is_err() {
        Reply::new(reply, query, Rcode::SERVFAIL);
        // No options are echoed, as they may be what did not fit.
        if let Some(edns) = query.edns {
            push_opt(reply, advertised(edns), edns.dnssec_ok, []);
            ErrorCode::OTHER.saying("the reply is malformed").add_to(query, reply);
        }
    }
}

fn fit(query: &Query<'_>, limit: usize, reply: &mut Vec<u8>) -> Result<(), Malformed> {
    let mut has_opt = false;
    // Most replies, and nearly all cache hits, have no additional section to look through.
    if header::count(reply, Section::Additional) > 0 {
        let message = Message::parse(reply)?;
        if message.is_signed() && query.is_signed() {
            return if reply.len() > limit { truncate(reply, limit) } else { Ok(()) };
        }
        match (message.opt(), query.edns) {
            (Some(opt), Some(edns)) => {
                has_opt = true;
                reply[opt.class_offset()..][..2].copy_from_slice(&advertised(edns).to_be_bytes());
                let flags = &mut reply[opt.ttl_offset() + 2];
                *flags = *flags & 0x7f | u8::from(edns.dnssec_ok) << 7;
            }
            (Some(_), None) if message.rcode().0 > 0xf => return Err(Malformed),
            (Some(_), None) => strip_opt(reply)?,
            (None, _) => {}
        }
    }
    if let Some(edns) = query.edns.filter(|_| !has_opt) {
        push_own_opt(edns, reply);
    }
    if reply.len() > limit { truncate(reply, limit) } else { Ok(()) }
}

/// Gives a reply that has no OPT the one for this client. Returns the offset of its data length.
#[inline]
pub(super) fn push_own_opt(edns: Edns<'_>, reply: &mut Vec<u8>) -> usize {
    let length_at = reply.len() + 9;
    let echoed = edns.options().filter(|(code, _)| ECHOED.contains(code));
    push_opt(reply, advertised(edns), edns.dnssec_ok, echoed);
    length_at
}

fn advertised(edns: Edns<'_>) -> u16 {
    edns.udp_size.max(CLASSIC_UDP_SIZE)
}

#[cold]
fn truncate(reply: &mut Vec<u8>, limit: usize) -> Result<(), Malformed> {
    // Records matter more than extended errors (RFC 8914 section 3).
    for expendable in [OptionCode::PADDING, OptionCode::EXTENDED_ERROR] {
        retain_options(reply, |code| code != expendable);
        if reply.len() <= limit {
            return Ok(());
        }
    }
    let message = Message::parse(reply)?;
    let mut opt = Vec::new();
    if let Some(record) = message.opt() {
        opt.push(0);
        opt.extend_from_slice(&reply[record.class_offset() - 2..record.end]);
        if message.question_end() + opt.len() > limit {
            // The options alone are too large, so keep only the OPT's fixed fields.
            opt.truncate(9);
            opt.extend_from_slice(&[0, 0]);
        }
    }
    let cut =
        message.opt().map_or(usize::MAX, |opt| opt.start).min(limit.saturating_sub(opt.len()));
    let mut counts = [0; 3];
    let mut end = message.question_end();
    // Compression pointers only lead backwards, so any prefix of the records is valid.
    for record in message.records().take_while(|record| record.end <= cut) {
        counts[record.section as usize] += 1;
        end = record.end;
    }
    counts[Section::Additional as usize] += u16::from(!opt.is_empty());
    reply.truncate(end);
    reply.extend_from_slice(&opt);
    for (section, count) in Section::ALL.into_iter().zip(counts) {
        if count != header::count(reply, section) {
            header::set_count(reply, section, count);
            header::set_flag(reply, Flag::Truncated, true);
        }
    }
    Ok(())
}
