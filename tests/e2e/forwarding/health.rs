//! Health checks, and upstreams that are down.

use std::time::Duration;

use super::*;

/// Keeps asking until `status` shows that the upstream is down.
fn wait_until_down(daemon: &Daemon, upstream: &Upstream) {
    eventually("the upstream to be down", || {
        daemon.lookup(&fresh_name("test"));
        daemon.upstream_row(".", upstream)["state"] == "down"
    });
}

fn health_checks(upstream: &Upstream) -> Vec<Request> {
    upstream.matching(Request::is_health_check)
}

#[test]
fn a_dead_upstream_goes_down_and_any_reply_brings_it_back() {
    let (mut first, second) = (Upstream::answering(FIRST), Upstream::answering(SECOND));
    let daemon = forwarding(&[&first, &second], "policy sequential; health_check 20ms");
    first.stop();
    wait_until_down(&daemon, &first);

    first.script(|r| if r.is_query() { r.answer(FIRST, 300) } else { r.reply(Refused) });
    first.resume();
    daemon.wait_for_state(".", &first, "healthy");
    daemon.wait_for_answer("test", FIRST);
    let check = &health_checks(&first)[0];
    assert_eq!((check.protocol, check.message.recursion_desired), (Protocol::Udp, true));
}

#[test]
fn an_upstream_is_down_once_its_failed_checks_exceed_max_fails() {
    let upstream = Upstream::new(|_| Reply::HangUp);
    let daemon = forwarding(&[&upstream], "force_tcp; max_fails 4; health_check 100ms");
    wait_until_down(&daemon, &upstream);
    assert!(health_checks(&upstream).len() >= 5);
}

#[test]
fn the_check_has_the_form_that_the_options_give_it() {
    let upstream = Upstream::new(|_| Reply::HangUp);
    let daemon = forwarding(&[&upstream], "force_tcp; health_check 20ms no_rec domain check.test");
    daemon.lookup("a.test");
    let check = upstream.wait_for_query("check.test");
    assert_eq!((check.kind(), check.protocol), (NS, Protocol::Tcp));
    assert!(!check.message.recursion_desired);
}

#[test]
fn max_fails_0_turns_checks_off() {
    let upstream = Upstream::new(|_| Reply::HangUp);
    let daemon = forwarding(&[&upstream], "force_tcp; max_fails 0; health_check 10ms");
    throughout(Duration::from_millis(300), || {
        assert_eq!(daemon.lookup(&fresh_name("test")).response_code, ServFail);
        assert_eq!(daemon.upstream_row(".", &upstream)["state"], "healthy");
    });
    assert!(health_checks(&upstream).is_empty());
}

#[test]
fn a_working_upstream_is_not_checked_whatever_its_reply_codes() {
    let upstream = Upstream::replying(ServFail);
    let daemon = forwarding(&[&upstream], "health_check 10ms");
    eventually("a run of queries without a check", || {
        let before = health_checks(&upstream).len();
        for _ in 0..10 {
            daemon.lookup(&fresh_name("test"));
        }
        health_checks(&upstream).len() == before
    });
    assert_eq!(daemon.upstream_row(".", &upstream)["state"], "healthy");
}

#[test]
fn when_all_are_down_one_is_tried_anyway_unless_failfast_is_set() {
    for (option, expected) in [("", NoError), ("failfast_all_unhealthy_upstreams", ServFail)] {
        let upstream = Upstream::new(|_| Reply::HangUp);
        let daemon = forwarding(&[&upstream], &format!("force_tcp; health_check 20ms; {option}"));
        wait_until_down(&daemon, &upstream);

        upstream.script(|request| request.is_query().then(|| request.answer(FIRST, 300)));
        assert_eq!(daemon.lookup("last.test").response_code, expected, "with {option:?}");
        assert_eq!(upstream.count("last.test") > 0, expected == NoError);
    }
}
