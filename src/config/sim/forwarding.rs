//! When each attempt leaves, and when a client has its reply.

use rand::SeedableRng;

use super::rig::{Got, Packet, Response, Rig};
use super::*;
use crate::dns::wire::{Protocol, Rcode};

const ONLY_ONE: &str = "forward . 10.0.0.1";

fn quick(packet: &Packet) -> Response {
    packet.answer(ms(if packet.upstream == 1 { 1 } else { 20 }), 300)
}

/// A rig whose upstreams have answered quickly so far, and now follow `script`.
fn warmed_up(
    directives: &str,
    overrides: &str,
    script: impl FnMut(&Packet) -> Response + 'static,
) -> Rig {
    let mut rig = Rig::new(directives, overrides, quick);
    (0..20).for_each(|n| drop(rig.resolve(&format!("warm{n}.test"))));
    rig.script(script);
    rig
}

fn with_first(mut script: impl FnMut(&Packet) -> Response) -> impl FnMut(&Packet) -> Response {
    move |packet| if packet.upstream == 1 { script(packet) } else { quick(packet) }
}

/// For each packet with a name, the milliseconds since the first, and its upstream.
fn timeline(rig: &Rig, name: &str) -> Vec<(u128, u8)> {
    let packets = rig.sent_for(name);
    packets
        .iter()
        .map(|packet| ((packet.at - packets[0].at).as_millis(), packet.upstream))
        .collect()
}

#[test]
fn a_live_upstream_has_its_whole_timeout_three_repeats_and_one_try_over_tcp() {
    let drops_one =
        |packet: &Packet| if packet.name == "a.test" { Response::Lost } else { quick(packet) };
    let mut rig = warmed_up(IN_ORDER, "", with_first(drops_one));
    assert_eq!(rig.resolve("a.test").got, Some(Got::AddressOf(2)));
    assert_eq!(
        timeline(&rig, "a.test"),
        [(0, 1), (50, 1), (450, 1), (850, 1), (850, 1), (2000, 2)]
    );
    assert_eq!(rig.sent_for("").len(), 2, "one check for the query, and one for the repeats");
}

#[test]
fn many_overdue_queries_share_one_check() {
    let mut rig = warmed_up(IN_ORDER, "", |packet| {
        packet.answer(ms(if packet.name.is_empty() { 5 } else { 150 }), 300)
    });
    (0..50).for_each(|n| _ = rig.ask(&format!("n{n}.test"), Protocol::Udp));
    rig.run_for(ms(1000));
    assert_eq!(rig.sent_for("").len(), 1);
    assert!(rig.lookups.iter().all(|lookup| lookup.got == Some(Got::AddressOf(1))));
}

#[test]
fn a_silent_upstream_is_left_within_a_second_and_then_at_once() {
    let cold = Rig::new(IN_ORDER, "", with_first(|_| Response::Lost));
    for mut rig in [cold, warmed_up(IN_ORDER, "", with_first(|_| Response::Lost))] {
        let (first, second) = (rig.resolve("a.test"), rig.resolve("b.test"));
        assert_eq!((first.got, first.took.as_millis()), (Some(Got::AddressOf(2)), 820));
        assert_eq!((second.got, second.took.as_millis()), (Some(Got::AddressOf(2)), 20));
    }
}

#[test]
fn a_resolver_with_slow_names_is_still_left_within_a_second() {
    let mut rng = StdRng::seed_from_u64(0);
    let mut rig =
        Rig::new(IN_ORDER, "", with_first(move |packet| packet.answer(mixed_delay(&mut rng), 300)));
    (0..200)
        .for_each(|n| assert_eq!(rig.resolve(&format!("n{n}.test")).got, Some(Got::AddressOf(1))));
    rig.run_for(ms(1000));
    rig.script(with_first(|_| Response::Lost));
    let took = rig.resolve("a.test").took;
    assert!(took < ms(1000), "{took:?}: {:?}", timeline(&rig, "a.test"));
}

#[test]
fn an_upstream_that_is_slow_with_everything_is_not_taken_for_silent() {
    let mut rig = Rig::new(IN_ORDER, "", with_first(|packet| packet.answer(ms(1500), 300)));
    // Until its first reply, a slow upstream looks like a dead one.
    rig.run_for(ms(1600));
    (0..10)
        .for_each(|n| assert_eq!(rig.resolve(&format!("n{n}.test")).got, Some(Got::AddressOf(1))));
    assert!(
        rig.sent.iter().all(|packet| packet.upstream == 1 || packet.name.starts_with("unloop-"))
    );
}

#[test]
fn a_backups_reply_waits_if_the_first_upstream_turns_out_to_be_alive() {
    let mut rig = warmed_up(IN_ORDER, "", |packet| match (packet.upstream, packet.name.as_str()) {
        (1, "a.test") => packet.answer(ms(1500), 300),
        // The first check's reply: after the upstream is marked silent, before the second
        // replies.
        (1, _) => packet.answer(ms(760), 300),
        _ => quick(packet),
    });
    assert_eq!(rig.resolve("a.test").got, Some(Got::AddressOf(1)));
    assert!(timeline(&rig, "a.test").contains(&(800, 2)));
}

#[test]
fn an_upstream_that_always_takes_half_a_second_gets_each_query_once() {
    let mut rig = Rig::new(ONLY_ONE, "", |packet| packet.answer(ms(500), 300));
    for n in 0..200 {
        rig.ask(&format!("n{n}.test"), Protocol::Udp);
        rig.run_for(ms(if n < 100 { 1 } else { 700 }));
    }
    assert_eq!(rig.sent.iter().filter(|packet| packet.name.starts_with('n')).count(), 200);
    assert!(rig.sent.len() <= 210, "{} packets", rig.sent.len());
}

#[test]
fn an_upstream_whose_round_trip_is_over_the_timeout_is_not_asked_again() {
    let mut rig = Rig::new(ONLY_ONE, "", |packet| packet.answer(ms(2500), 300));
    for name in ["a.test", "b.test", "c.test"] {
        assert_eq!(rig.resolve(name).took, ms(2500));
    }
    assert_eq!(timeline(&rig, "c.test"), [(0, 1)]);
}

#[test]
fn a_silent_only_upstream_gets_two_packets_and_the_client_servfail() {
    let mut rig = warmed_up(ONLY_ONE, "", |_| Response::Lost);
    rig.resolve("a.test");
    let lookup = rig.resolve("b.test");
    assert_eq!((lookup.got, lookup.took), (Some(Got::Code(Rcode::SERVFAIL)), ms(4000)));
    assert_eq!(timeline(&rig, "b.test"), [(0, 1), (2000, 1)]);
}

#[test]
fn a_client_that_joins_late_gets_an_attempt_of_its_own() {
    let mut rig = warmed_up(ONLY_ONE, "", |_| Response::Lost);
    rig.ask("a.test", Protocol::Udp);
    rig.run_for(ms(3900));
    rig.script(quick);
    assert_eq!(rig.resolve("a.test").got, Some(Got::AddressOf(1)));
}

#[test]
fn one_client_that_keeps_asking_is_served_as_soon_as_the_upstream_is_back() {
    let mut rig = warmed_up(ONLY_ONE, "", |_| Response::Lost);
    (0..5).for_each(|_| drop(rig.resolve("a.test")));
    rig.script(quick);
    assert_eq!(rig.resolve("a.test").got, Some(Got::AddressOf(1)));
}

#[test]
fn unordered_upstreams_are_raced_when_the_first_is_overdue() {
    let mut rig = warmed_up(
        "forward . 10.0.0.1 10.0.0.2 {; policy round_robin; }",
        "",
        with_first(|packet| packet.answer(ms(300), 300)),
    );
    let lookups = ["a.test", "b.test"].map(|name| rig.resolve(name));
    assert!(lookups.iter().all(|it| (it.got, it.ttl) == (Some(Got::AddressOf(2)), Some(300))));
    assert_eq!(lookups.map(|lookup| lookup.took.as_millis()).iter().max(), Some(&70));
}

#[test]
fn the_fallback_is_asked_when_the_last_check_has_failed() {
    let scripts: [fn(&Packet) -> Response; 2] = [|_| Response::Lost, |_| Response::Refused];
    for (script, took) in scripts.into_iter().zip([2070, 1022]) {
        let mut rig = warmed_up(ONLY_ONE, "fallback 10.0.0.2", with_first(script));
        let lookup = rig.resolve("a.test");
        assert_eq!((lookup.got, lookup.took.as_millis()), (Some(Got::AddressOf(2)), took));
    }
}

#[test]
fn the_fallback_is_not_asked_for_a_name_that_a_live_upstream_drops_or_fails() {
    let mut rig = warmed_up(ONLY_ONE, "nameserver 10.0.0.1\nfallback 10.0.0.2", |packet| {
        match packet.name.as_str() {
            "dropped.test" => Response::Lost,
            "failed.test" => packet.fail(ms(1)),
            _ => quick(packet),
        }
    });
    for name in ["dropped.test", "failed.test"] {
        assert_eq!(rig.resolve(name).got, Some(Got::Code(Rcode::SERVFAIL)));
        assert!(timeline(&rig, name).iter().all(|(_, upstream)| *upstream == 1));
    }
}

#[test]
fn without_checks_every_query_waits_for_the_first_upstream_and_a_timeout_opens_the_fallback() {
    let directives = "forward . 10.0.0.1 {; policy sequential; max_fails 0; }";
    let mut rig = warmed_up(directives, "fallback 10.0.0.2", with_first(|_| Response::Lost));
    for name in ["a.test", "b.test"] {
        let lookup = rig.resolve(name);
        assert_eq!((lookup.got, lookup.took), (Some(Got::AddressOf(2)), ms(2020)));
    }
}

#[test]
fn a_reply_that_udp_always_loses_comes_over_tcp() {
    let is_lost = |packet: &Packet| packet.name == "large.test" && packet.protocol == Protocol::Udp;
    let mut rig = warmed_up(
        IN_ORDER,
        "",
        with_first(move |packet| if is_lost(packet) { Response::Lost } else { quick(packet) }),
    );
    assert_eq!(rig.resolve("large.test").got, Some(Got::AddressOf(1)));
}

#[test]
fn a_firewall_that_has_never_answered_is_found_by_a_name_that_the_backup_denies() {
    let mut rig = Rig::new(&format!("cache; {IN_ORDER}"), "", |packet| {
        match (packet.upstream, packet.name == "own.test") {
            (1, false) => Response::Lost,
            (2, true) => packet.deny(ms(20), 900),
            _ => quick(packet),
        }
    });
    for n in 0..200 {
        rig.ask(&format!("n{n}.test"), Protocol::Udp);
        rig.run_for(ms(25));
    }
    rig.ask("n.test", Protocol::Udp);
    rig.resolve("own.test");
    rig.run_for(ms(10));
    assert_eq!(rig.resolve("own.test").got, Some(Got::AddressOf(1)));
}

#[test]
fn many_silent_upstreams_are_found_together() {
    let upstreams =
        "forward . 10.0.0.1 10.0.0.3 10.0.0.4 10.0.0.5 10.0.0.6 10.0.0.7 {; policy sequential; }";
    let mut rig = Rig::new(upstreams, "fallback 10.0.0.2", |packet| {
        if packet.upstream == 2 { quick(packet) } else { Response::Lost }
    });
    let lookup = rig.resolve("a.test");
    assert!(lookup.got == Some(Got::AddressOf(2)) && lookup.took < ms(3500), "{lookup:?}");
}
