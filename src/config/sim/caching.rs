//! How long cache entries live, and which replies may replace them.

use super::rig::{Got, Packet, Response, Rig};
use super::*;
use crate::dns::wire::Rcode;

const NAME: &str = "a.test";
const FIRST: Option<Got> = Some(Got::AddressOf(1));
const SECOND: Option<Got> = Some(Got::AddressOf(2));
const DENIED: Option<Got> = Some(Got::Code(Rcode::NXDOMAIN));
const FAILED: Option<Got> = Some(Got::Code(Rcode::SERVFAIL));
const STALE: &str = "serve_stale 1h verify 1800ms 30 30s";

fn cached(options: &str, script: impl FnMut(&Packet) -> Response + 'static) -> Rig {
    Rig::new(&format!("cache {{; {options}; }}; {IN_ORDER}"), "", script)
}

fn answering(packet: &Packet) -> Response {
    packet.answer(ms(1), 100)
}

fn first_down(mut second: impl FnMut(&Packet) -> Response) -> impl FnMut(&Packet) -> Response {
    move |packet| if packet.upstream == 1 { Response::Lost } else { second(packet) }
}

/// Waits `seconds` and resolves. Returns the result, its TTL, and whether an upstream was asked.
fn after(rig: &mut Rig, seconds: u64) -> (Option<Got>, Option<u32>, bool) {
    rig.run_for(ms(1000 * seconds));
    let lookup = rig.resolve(NAME);
    (lookup.got, lookup.ttl, !lookup.took.is_zero())
}

#[test]
fn an_entry_counts_down_and_expires() {
    let mut rig = cached("", answering);
    let seen = [0, 40, 59, 1].map(|seconds| after(&mut rig, seconds));
    let expected = [(100, true), (60, false), (1, false), (100, true)];
    assert_eq!(seen, expected.map(|(ttl, was_asked)| (FIRST, Some(ttl), was_asked)));
}

#[test]
fn a_popular_entry_is_renewed_before_it_expires() {
    let mut rig = cached("prefetch 2", answering);
    after(&mut rig, 0);
    assert!((0..300).all(|_| !after(&mut rig, 1).2));
    assert_eq!(rig.sent_for(NAME).len(), 4);
}

#[test]
fn a_stale_answer_comes_after_the_wait_then_at_once_and_only_within_its_window() {
    let mut rig = cached(STALE, answering);
    after(&mut rig, 0);
    rig.script(|_| Response::Lost);
    rig.run_for(ms(101_000));
    let lookup = rig.resolve(NAME);
    assert_eq!((lookup.got, lookup.ttl, lookup.took), (FIRST, Some(30), ms(1800)));
    assert_eq!(after(&mut rig, 10), (FIRST, Some(30), false));
    assert_eq!(after(&mut rig, 3600).0, FAILED);
}

#[test]
fn a_backups_answer_lives_thirty_seconds_and_its_denial_five() {
    let mut rig = cached("", first_down(answering));
    let seen = [0, 29, 1].map(|seconds| after(&mut rig, seconds));
    assert_eq!(
        seen,
        [(SECOND, Some(30), true), (SECOND, Some(1), false), (SECOND, Some(30), true)]
    );

    let mut rig = cached("", first_down(|packet| packet.deny(ms(1), 900)));
    let seen = [0, 4, 1].map(|seconds| after(&mut rig, seconds));
    assert_eq!(seen, [(DENIED, Some(5), true), (DENIED, Some(1), false), (DENIED, Some(5), true)]);
}

#[test]
fn a_backups_entry_ends_within_a_second_of_recovery_with_no_other_traffic() {
    let mut rig = cached("serve_stale", first_down(answering));
    after(&mut rig, 0);
    assert_eq!(after(&mut rig, 3).0, SECOND);
    rig.script(answering);
    assert_eq!(after(&mut rig, 1), (FIRST, Some(100), true));
}

#[test]
fn a_backups_entry_for_one_failed_query_is_served_stale_only_when_all_else_fails() {
    let mut rig = cached("serve_stale 1h immediate 30", |packet| {
        if packet.upstream == 1 { packet.fail(ms(1)) } else { answering(packet) }
    });
    assert_eq!(after(&mut rig, 0), (SECOND, Some(5), true));
    rig.script(|packet| packet.fail(ms(1)));
    assert_eq!(after(&mut rig, 5), (SECOND, Some(5), true));
    rig.script(answering);
    assert_eq!(after(&mut rig, 1).0, FIRST);
}

#[test]
fn a_backups_denial_waits_for_the_end_of_the_stale_window_but_its_answer_does_not() {
    let mut rig = cached(STALE, answering);
    after(&mut rig, 0);
    rig.script(first_down(|packet| packet.deny(ms(1), 900)));
    assert!((0..36).all(|_| after(&mut rig, 101).0 == FIRST));
    assert_eq!(after(&mut rig, 101).0, DENIED);

    let mut rig = cached(STALE, answering);
    after(&mut rig, 0);
    rig.script(first_down(answering));
    assert_eq!(after(&mut rig, 101).0, SECOND);
}

#[test]
fn a_prefetch_that_a_backup_answers_leaves_the_fresh_entry() {
    let mut rig = cached("prefetch 1 2m 90%", answering);
    after(&mut rig, 0);
    rig.script(first_down(answering));
    assert!((0..9).all(|_| after(&mut rig, 10).0 == FIRST));
    assert!(rig.sent_for(NAME).iter().any(|packet| packet.upstream == 2));
}

#[test]
fn the_first_upstreams_own_denial_replaces_its_answer() {
    let mut rig = cached(STALE, answering);
    after(&mut rig, 0);
    rig.script(|packet| packet.deny(ms(1), 900));
    assert_eq!(after(&mut rig, 100), (DENIED, Some(900), true));
}

#[test]
fn a_ttl_of_0_is_neither_kept_nor_served_stale() {
    for (options, second) in [("success 9984 3600 0", FAILED), ("", FIRST)] {
        let mut rig = cached(&format!("{options}; {STALE}"), |packet| packet.answer(ms(1), 0));
        after(&mut rig, 0);
        rig.script(|_| Response::Refused);
        assert_eq!([1, 5].map(|seconds| after(&mut rig, seconds).0), [second, FAILED]);
    }
}

#[test]
fn a_hit_allocates_nothing() {
    use crate::chain::ChainResult;
    use crate::dns::wire::Protocol::Udp;

    let others = "errors; prometheus; local; loadbalance; acl {; allow; }; loop; cache";
    let (mut rig, mut reply) =
        (Rig::new(&format!("{others}; {IN_ORDER}"), "", answering), Vec::new());
    assert!(matches!(rig.serve("b.test", Udp, &mut reply), (ChainResult::Waiting(_), 1..)));
    rig.resolve(NAME);
    // The first hit sizes the buffer and looks up the metrics' series.
    rig.serve(NAME, Udp, &mut reply);
    assert!(matches!(rig.serve(NAME, Udp, &mut reply), (ChainResult::Reply, 0)));
}
