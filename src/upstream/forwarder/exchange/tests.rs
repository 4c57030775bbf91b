//! The exchange alone: what it does about each kind of packet and network error.
//!
//! Its timing depends on the health checks too, and is tested with them in `plugins/simulation`.

use super::*;
use crate::dns::wire::{
    Flag, NameRef, Owner, Query, Rcode, RecordType, Reply, Section, build_query, header, push_opt,
};
use crate::upstream::options::{Options, Policy};
use crate::upstream::route::Route;
use crate::upstream::sources::address::Endpoint;
use Form::{AsAsked, FullSize, WithoutEdns};
use Protocol::{Tcp, Udp};

/// An action that matters to these tests.
#[derive(Debug, PartialEq)]
enum Did {
    Send(usize, Protocol, Form),
    Answer(Rcode),
    Truncated,
    Fail,
}

struct Script {
    exchange: Exchange,
    now: Instant,
    sent: Vec<Attempt>,
}

impl Script {
    /// Two upstreams in order. The first attempt has been made.
    fn new(protocol: Protocol, edns_size: Option<u16>) -> Self {
        let options = Options {
            policy: Policy::Sequential,
            failover: vec![Rcode::SERVFAIL],
            ..Options::default()
        };
        let endpoints = [1, 2].map(|host| Endpoint::plain(([10, 0, 0, host], 53).into()));
        let route = Route::for_test(endpoints, options);
        let mut query = build_query(NameRef::ROOT, RecordType::A);
        edns_size.into_iter().for_each(|size| push_opt(&mut query, size, false, []));
        let settings = Settings {
            goal: Goal::Resolve(Hold::None),
            order: Order::new(&route, Hold::None, &mut rand::rng()),
            protocol,
            timeout: Duration::from_secs(2),
            queue_limit: QueueLimit { common: Duration::ZERO, express: None },
        };
        let (now, question) =
            (Instant::now(), Question::new(route, &Query::parse(&query).unwrap(), false));
        let mut script =
            Self { exchange: Exchange::new(now, question, settings), now, sent: Vec::new() };
        assert_eq!(script.handle(Event::Tick), [Did::Send(0, protocol, AsAsked)]);
        script
    }

    fn handle(&mut self, event: Event) -> Vec<Did> {
        let did = |action| match action {
            Action::Send(attempt) => {
                self.sent.push(attempt);
                Some(Did::Send(attempt.member, attempt.protocol, attempt.form))
            }
            Action::Answer(Ok(it)) if header::flag(&it.bytes, Flag::Truncated) => {
                Some(Did::Truncated)
            }
            Action::Answer(Ok(it)) => Some(Did::Answer(header::rcode(&it.bytes))),
            Action::Answer(Err(_)) => Some(Did::Fail),
            Action::Cancel(_) | Action::Check { .. } | Action::Probe { .. } => None,
        };
        self.exchange.handle(self.now, event).into_iter().filter_map(did).collect()
    }

    /// Lets time pass until something is done.
    fn wait(&mut self) -> Vec<Did> {
        loop {
            self.now = self.exchange.wake_at().unwrap();
            let did = self.handle(Event::Tick);
            if !did.is_empty() {
                return did;
            }
        }
    }

    /// Gives an attempt, by its position among those sent, a reply that `damage` may change.
    fn receive(&mut self, attempt: usize, rcode: Rcode, damage: fn(&mut Vec<u8>)) -> Vec<Did> {
        let (Attempt { number, protocol, .. }, question) =
            (self.sent[attempt], &self.exchange.question);
        let mut packet = Vec::new();
        let mut reply = Reply::new(&mut packet, &Query::parse(&question.bytes).unwrap(), rcode);
        if rcode == Rcode::NOERROR {
            reply.address(Section::Answer, Owner::Question, 60, [192, 0, 2, 1].into());
        }
        damage(&mut packet);
        self.handle(Event::Received(number, Received::judge(question, protocol, &packet, false)))
    }

    fn reply(&mut self, attempt: usize, rcode: Rcode) -> Vec<Did> {
        self.receive(attempt, rcode, |_| {})
    }

    fn truncate(&mut self, attempt: usize) -> Vec<Did> {
        self.receive(attempt, Rcode::NOERROR, |packet| {
            header::set_flag(packet, Flag::Truncated, true)
        })
    }

    fn garble(&mut self, attempt: usize) -> Vec<Did> {
        self.receive(attempt, Rcode::NOERROR, |packet| packet.truncate(20))
    }

    fn refuse(&mut self, attempt: usize) -> Vec<Did> {
        self.handle(Event::Fault(self.sent[attempt].number, Fault::Failed("refused".into())))
    }
}

#[test]
fn a_refusal_or_a_failover_code_moves_on_at_once_and_the_last_error_is_returned() {
    let mut script = Script::new(Udp, None);
    assert_eq!(script.refuse(0), [Did::Send(1, Udp, AsAsked)]);
    assert_eq!(script.reply(1, Rcode::SERVFAIL), [Did::Send(0, Udp, AsAsked)]);
    assert_eq!(script.refuse(2), [Did::Answer(Rcode::SERVFAIL)]);
    assert_eq!(script.exchange.wake_at(), None);
}

#[test]
fn an_error_waits_for_the_other_attempt_of_its_turn() {
    for (last, expected) in [
        (Rcode::NOERROR, Did::Answer(Rcode::NOERROR)),
        (Rcode::SERVFAIL, Did::Send(1, Udp, AsAsked)),
    ] {
        let mut script = Script::new(Udp, None);
        assert_eq!(script.wait(), [Did::Send(0, Udp, AsAsked)]);
        assert_eq!(script.reply(1, Rcode::SERVFAIL), []);
        assert_eq!(script.reply(0, last), [expected]);
    }
}

#[test]
fn so_does_a_refusal_by_the_network() {
    let mut script = Script::new(Udp, None);
    script.wait();
    assert_eq!(script.refuse(1), []);
    assert_eq!(script.reply(0, Rcode::NXDOMAIN), [Did::Answer(Rcode::NXDOMAIN)]);
}

#[test]
fn imperfect_packets_lead_through_every_other_way_and_the_true_reply_still_counts() {
    let mut script = Script::new(Udp, Some(1232));
    assert_eq!(script.garble(0), [Did::Send(0, Udp, WithoutEdns)]);
    assert_eq!(script.garble(0), []);
    assert_eq!(script.garble(1), [Did::Send(0, Tcp, WithoutEdns)]);
    assert_eq!(script.refuse(2), []);
    assert_eq!(script.wait(), [Did::Send(1, Udp, AsAsked)]);
    assert_eq!(script.reply(0, Rcode::NOERROR), [Did::Answer(Rcode::NOERROR)]);
}

#[test]
fn a_truncated_reply_leads_to_tcp_then_to_a_larger_size_and_is_then_passed_on() {
    let mut script = Script::new(Udp, None);
    assert_eq!(script.truncate(0), [Did::Send(0, Tcp, AsAsked)]);
    assert_eq!(script.refuse(1), [Did::Send(0, Udp, FullSize)]);
    assert_eq!(script.truncate(2), [Did::Truncated]);
}

#[test]
fn a_tcp_client_may_then_get_the_next_upstreams_answer_but_not_its_denial() {
    for (rcode, expected) in
        [(Rcode::NOERROR, Did::Answer(Rcode::NOERROR)), (Rcode::NXDOMAIN, Did::Truncated)]
    {
        let mut script = Script::new(Tcp, Some(1232));
        assert_eq!(script.refuse(0), [Did::Send(0, Udp, AsAsked)]);
        assert_eq!(script.truncate(1), [Did::Send(1, Tcp, AsAsked)]);
        assert_eq!(script.reply(2, rcode), [expected]);
    }
}

#[test]
fn every_other_repeat_has_the_least_edns_that_will_do() {
    let mut script = Script::new(Udp, Some(1232));
    let repeats = [(); 3].map(|()| script.wait().swap_remove(0));
    assert_eq!(repeats, [AsAsked, Form::Minimal, AsAsked].map(|form| Did::Send(0, Udp, form)));
}

#[test]
fn attempts_that_each_come_back_once_are_not_repeated_further() {
    let mut script = Script::new(Udp, None);
    let echo = || Event::Joined { from: [10, 0, 0, 1].into(), protocol: Udp };
    script.handle(echo());
    assert_eq!(script.wait(), [Did::Send(0, Udp, AsAsked)]);
    script.handle(echo());
    assert_eq!(script.wait(), [Did::Send(1, Udp, AsAsked)]);
}
