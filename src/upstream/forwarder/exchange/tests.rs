//! The exchange alone: what it does about each kind of packet and network error.
//!
//! Its timing also depends on the health checks, so `config/sim` tests the two together.

use super::*;
use crate::dns::wire::{
    Flag, NameRef, Owner, Query, Rcode, RecordType, Reply, Section, build_query, header, push_opt,
};
use crate::upstream::options::{Options, Policy};
use crate::upstream::route::Route;
use crate::upstream::sources::address::Endpoint;
use Form::{AsAsked, FullSize, WithoutEdns};
use Protocol::{Tcp, Udp};

#[derive(Debug, PartialEq)]
enum Observed {
    Send(usize, Protocol, Form),
    Answer(Rcode),
    Truncated,
    Fail,
}

struct Fixture {
    exchange: Exchange,
    now: Instant,
    sent: Vec<Attempt>,
}

impl Fixture {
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
        if let Some(size) = edns_size {
            push_opt(&mut query, size, false, []);
        }
        let settings = Settings {
            goal: Goal::Resolve(Hold::None),
            order: Order::new(&route, Hold::None, &mut rand::rng()),
            protocol,
            timeout: Duration::from_secs(2),
            queue_limit: QueueLimit { common: Duration::ZERO, express: None },
        };
        let (now, question) =
            (Instant::now(), Question::new(route, &Query::parse(&query).unwrap(), false));
        let mut fixture =
            Self { exchange: Exchange::new(now, question, settings), now, sent: Vec::new() };
        assert_eq!(fixture.handle(Event::Tick), [Observed::Send(0, protocol, AsAsked)]);
        fixture
    }

    fn handle(&mut self, event: Event) -> Vec<Observed> {
        let observed = |action| match action {
            Action::Send(attempt) => {
                self.sent.push(attempt);
                Some(Observed::Send(attempt.member, attempt.protocol, attempt.form))
            }
            Action::Answer(Ok(it)) if header::flag(&it.bytes, Flag::Truncated) => {
                Some(Observed::Truncated)
            }
            Action::Answer(Ok(it)) => Some(Observed::Answer(header::rcode(&it.bytes))),
            Action::Answer(Err(_)) => Some(Observed::Fail),
            Action::Cancel(_) | Action::Check { .. } | Action::Probe { .. } => None,
        };
        self.exchange.handle(self.now, event).into_iter().filter_map(observed).collect()
    }

    /// Advances the clock until the exchange acts.
    fn wait(&mut self) -> Vec<Observed> {
        loop {
            self.now = self.exchange.wake_at().unwrap();
            let observed = self.handle(Event::Tick);
            if !observed.is_empty() {
                return observed;
            }
        }
    }

    /// Replies to the attempt at this index of `sent`. `damage` may alter the packet first.
    fn receive(&mut self, attempt: usize, rcode: Rcode, damage: fn(&mut Vec<u8>)) -> Vec<Observed> {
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

    fn reply(&mut self, attempt: usize, rcode: Rcode) -> Vec<Observed> {
        self.receive(attempt, rcode, |_| {})
    }

    fn truncate(&mut self, attempt: usize) -> Vec<Observed> {
        self.receive(attempt, Rcode::NOERROR, |packet| {
            header::set_flag(packet, Flag::Truncated, true)
        })
    }

    fn reply_malformed(&mut self, attempt: usize) -> Vec<Observed> {
        self.receive(attempt, Rcode::NOERROR, |packet| packet.truncate(20))
    }

    fn refuse(&mut self, attempt: usize) -> Vec<Observed> {
        self.handle(Event::Fault(self.sent[attempt].number, Fault::Failed("refused".into())))
    }
}

#[test]
fn a_refusal_or_a_failover_code_moves_on_at_once_and_the_last_error_is_returned() {
    let mut fixture = Fixture::new(Udp, None);
    assert_eq!(fixture.refuse(0), [Observed::Send(1, Udp, AsAsked)]);
    assert_eq!(fixture.reply(1, Rcode::SERVFAIL), [Observed::Send(0, Udp, AsAsked)]);
    assert_eq!(fixture.refuse(2), [Observed::Answer(Rcode::SERVFAIL)]);
    assert_eq!(fixture.exchange.wake_at(), None);
}

#[test]
fn an_error_waits_for_the_other_attempt_of_its_turn() {
    for (last, expected) in [
        (Rcode::NOERROR, Observed::Answer(Rcode::NOERROR)),
        (Rcode::SERVFAIL, Observed::Send(1, Udp, AsAsked)),
    ] {
        let mut fixture = Fixture::new(Udp, None);
        assert_eq!(fixture.wait(), [Observed::Send(0, Udp, AsAsked)]);
        assert_eq!(fixture.reply(1, Rcode::SERVFAIL), []);
        assert_eq!(fixture.reply(0, last), [expected]);
    }
}

#[test]
fn a_network_error_waits_for_the_other_attempt_of_its_turn() {
    let mut fixture = Fixture::new(Udp, None);
    fixture.wait();
    assert_eq!(fixture.refuse(1), []);
    assert_eq!(fixture.reply(0, Rcode::NXDOMAIN), [Observed::Answer(Rcode::NXDOMAIN)]);
}

#[test]
fn malformed_packets_try_every_other_mode_and_a_valid_reply_still_counts() {
    let mut fixture = Fixture::new(Udp, Some(1232));
    assert_eq!(fixture.reply_malformed(0), [Observed::Send(0, Udp, WithoutEdns)]);
    assert_eq!(fixture.reply_malformed(0), []);
    assert_eq!(fixture.reply_malformed(1), [Observed::Send(0, Tcp, WithoutEdns)]);
    assert_eq!(fixture.refuse(2), []);
    assert_eq!(fixture.wait(), [Observed::Send(1, Udp, AsAsked)]);
    assert_eq!(fixture.reply(0, Rcode::NOERROR), [Observed::Answer(Rcode::NOERROR)]);
}

#[test]
fn a_truncated_reply_leads_to_tcp_then_to_a_larger_size_and_is_then_passed_on() {
    let mut fixture = Fixture::new(Udp, None);
    assert_eq!(fixture.truncate(0), [Observed::Send(0, Tcp, AsAsked)]);
    assert_eq!(fixture.refuse(1), [Observed::Send(0, Udp, FullSize)]);
    assert_eq!(fixture.truncate(2), [Observed::Truncated]);
}

#[test]
fn a_tcp_client_may_then_get_the_next_upstreams_answer_but_not_its_denial() {
    for (rcode, expected) in
        [(Rcode::NOERROR, Observed::Answer(Rcode::NOERROR)), (Rcode::NXDOMAIN, Observed::Truncated)]
    {
        let mut fixture = Fixture::new(Tcp, Some(1232));
        assert_eq!(fixture.refuse(0), [Observed::Send(0, Udp, AsAsked)]);
        assert_eq!(fixture.truncate(1), [Observed::Send(1, Tcp, AsAsked)]);
        assert_eq!(fixture.reply(2, rcode), [expected]);
    }
}

#[test]
fn every_other_repeat_has_the_least_edns_that_will_do() {
    let mut fixture = Fixture::new(Udp, Some(1232));
    let repeats = [(); 3].map(|()| fixture.wait().swap_remove(0));
    assert_eq!(repeats, [AsAsked, Form::Minimal, AsAsked].map(|form| Observed::Send(0, Udp, form)));
}

#[test]
fn attempts_that_each_come_back_once_are_not_repeated_further() {
    let mut fixture = Fixture::new(Udp, None);
    let echo = || Event::Joined { from: [10, 0, 0, 1].into(), protocol: Udp };
    fixture.handle(echo());
    assert_eq!(fixture.wait(), [Observed::Send(0, Udp, AsAsked)]);
    fixture.handle(echo());
    assert_eq!(fixture.wait(), [Observed::Send(1, Udp, AsAsked)]);
}
