//! Judging what an upstream sent.

use std::time::Instant;

use super::attempts::Plan;
use super::exchange::{Attempt, Exchange, Kind, Purpose, Worth};
use super::{Forwarder, Network, Ticket};
use crate::upstream::options::Policy;
use crate::wire::{Flag, Message, Protocol, Rcode, ReplyKind, Section, header, same_question};

impl<W, N: Network> Forwarder<W, N> {
    /// Takes a packet that came on an attempt's socket with its ID. Unless it is a sound reply to
    /// the question, it is dropped and the wait goes on. `cut_off` says that its end is missing.
    pub fn on_reply(&mut self, now: Instant, ticket: Ticket, packet: &[u8], cut_off: bool) {
        let Some((id, index)) = self.find(ticket) else { return };
        let exchange = &mut self.exchanges[id];
        let question = exchange.question.section();
        if !header::flag(packet, Flag::Response)
            || header::opcode(packet) != header::opcode(&exchange.question.bytes)
            || !same_question(question, packet)
        {
            return;
        }
        let Attempt { member, protocol, departure, looping, .. } = exchange.attempts[index];
        let truncated =
            protocol == Protocol::Udp && (cut_off || header::flag(packet, Flag::Truncated));
        let emptied;
        let mut parsed = Message::parse(packet);
        if truncated && (cut_off || parsed.is_err()) {
            emptied = without_records(&packet[..header::LEN + question.len()]);
            parsed = Message::parse(&emptied);
        }
        let Ok(message) = parsed else { return };
        let reply = &message.bytes()[..message.end()];

        let upstream = &exchange.member(member).upstream;
        let took = now.saturating_duration_since(departure);
        upstream.health.heard(took);
        if !matches!(exchange.purpose, Purpose::Errand(_)) {
            upstream.meters.replied(message.rcode(), took);
        }
        exchange.progress.spent.add(member);
        self.drop_attempts(id, |attempt| attempt.member == member);

        let exchange = &mut self.exchanges[id];
        if !exchange.resolves() {
            let is_inconclusive = message.rcode() == Rcode::SERVFAIL;
            exchange.hold(
                reply,
                if is_inconclusive { Worth::Error } else { Worth::Failover },
                member,
            );
        } else if truncated {
            exchange.hold(reply, Worth::Truncated, member);
            self.attempt(now, id, Plan { looping, ..Plan::only(member, Kind::Refetch) });
        } else if looping && is_handed_back(exchange, message.rcode()) {
            exchange.last_error = Some(exchange.loop_error(member));
        } else if let Some(worth) = reservation(exchange, &message) {
            exchange.hold(reply, worth, member);
        } else {
            return self.finish(now, id, Ok(reply.to_vec()));
        }
        self.advance(now, id);
        self.run_errands(now);
    }
}

/// Whether a looping upstream's reply is only its report of the echo that we cut short.
fn is_handed_back<W, F>(exchange: &Exchange<W, F>, rcode: Rcode) -> bool {
    rcode == Rcode::SERVFAIL || exchange.progress.echoed && rcode == Rcode::REFUSED
}

/// What a reply is worth if there may be reason to look further, or `None` if it is the answer.
fn reservation<W, F>(exchange: &Exchange<W, F>, reply: &Message<'_>) -> Option<Worth> {
    let options = &exchange.question.route.options;
    if options.failover.contains(&reply.rcode()) {
        return Some(Worth::Failover);
    }
    if exchange.attempts.is_empty() && exchange.held.is_none() {
        return None;
    }
    match reply.kind(exchange.question.key.qtype) {
        ReplyKind::Answer | ReplyKind::DanglingAlias => None,
        ReplyKind::Error => match &exchange.held {
            Some(held) if held.worth == Worth::Truncated => Some(Worth::Failover),
            _ => Some(Worth::Error),
        },
        // An earlier upstream may know names that a later one does not.
        _ => (options.policy == Policy::Sequential).then_some(Worth::Denial),
    }
}

/// A header and question, marked as truncated.
fn without_records(start: &[u8]) -> Vec<u8> {
    let mut reply = start.to_vec();
    Section::ALL.into_iter().for_each(|section| header::set_count(&mut reply, section, 0));
    header::set_flag(&mut reply, Flag::Truncated, true);
    reply
}
