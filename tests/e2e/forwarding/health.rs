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

/// A DNS firewall: it answers names under `own.test`, and drops all else.
fn firewall() -> Upstream {
    Upstream::new(|r| (r.is_query() && r.is_under("own.test")).then(|| r.answer(FIRST, 300)))
}

#[test]
fn lost_probes_do_not_count_against_an_upstream() {
    let (first, second) = (firewall(), Upstream::replying(NXDomain));
    let daemon = forwarding(&[&first, &second], "policy sequential; health_check 10ms");
    // Longer than a probe's timeout and three checks.
    throughout(Duration::from_millis(5500), || assert!(health_checks(&first).is_empty()));
    assert!(!first.probes().is_empty());
    assert_eq!(daemon.lookup("a.own.test").ips(), [FIRST]);
}

#[test]
fn a_question_that_was_answered_lately_serves_as_a_check() {
    let (first, second) = (firewall(), Upstream::answering(SECOND));
    let daemon = forwarding(&[&first, &second], "policy sequential");
    daemon.lookup("a.own.test");
    for _ in 0..2 {
        let reply = daemon.lookup(&fresh_name("test"));
        // This TTL says that the first upstream was taken to be healthy.
        assert_eq!((reply.ips(), reply.ttl()), (vec![SECOND.to_owned()], 5));
    }
    assert!(first.count("a.own.test") > 1);
    assert_eq!(daemon.lookup("b.own.test").ips(), [FIRST]);
}

#[test]
fn a_check_domain_is_the_only_check() {
    let first = firewall();
    let daemon = forwarding(&[&first], "health_check 20ms domain check.test");
    daemon.lookup("a.own.test");
    let asked = first.count("a.own.test");
    wait_until_down(&daemon, &first);
    assert_eq!(first.count("a.own.test"), asked);
}

#[test]
fn an_upstream_that_is_down_gets_a_few_real_queries_and_a_reply_brings_it_back() {
    let (first, second) = (firewall(), Upstream::answering(SECOND));
    let daemon = forwarding(&[&first, &second], "policy sequential");
    wait_until_down(&daemon, &first);
    let (before, began) = (first.queries().len(), std::time::Instant::now());
    (0..200).for_each(|_| assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [SECOND]));
    let allowed = 5 + began.elapsed().as_millis() as usize / 250;
    assert!(first.queries().len() - before <= allowed, "{}", first.queries().len() - before);

    daemon.wait_for_answer("own.test", FIRST);
    daemon.wait_for_state(".", &first, "healthy");
}

#[test]
fn a_reply_that_glibc_would_take_to_the_next_server_fails_over_as_servfail_does() {
    let first = Upstream::new(|request| {
        let mut reply =
            request.reply(if request.name() == "notimp.test" { NotImp } else { NoError });
        reply.metadata.recursion_available = false;
        reply.metadata.authoritative = request.name() == "nodata.test";
        reply
    });
    let second = Upstream::answering(SECOND);
    let daemon = forwarding(&[&first, &second], "policy sequential; failover SERVFAIL");
    assert_eq!(daemon.lookup("lame.test").ips(), [SECOND]);
    assert_eq!(daemon.lookup("notimp.test").ips(), [SECOND]);
    assert!(daemon.lookup("nodata.test").answers.is_empty());
    assert!(
        forwarding(&[&first, &second], "policy sequential").lookup("lame.test").answers.is_empty()
    );
}

#[test]
fn an_upstream_that_fails_nearly_everything_shows_in_the_log_and_in_status() {
    let (first, second) = (Upstream::replying(ServFail), Upstream::answering(SECOND));
    let daemon = forwarding(&[&first, &second], "policy sequential; failover SERVFAIL");
    let row = wait_for("the finding", || {
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [SECOND]);
        Some(daemon.upstream_row(".", &first)).filter(|row| !row["failing_with"].is_null())
    });
    assert_eq!((&row["state"], &row["failing_with"]), (&"healthy".into(), &"SERVFAIL".into()));
    let finding = format!("upstream {first} (Corefile:4) answers nearly every query with SERVFAIL");
    daemon.wait_for_log(&finding);
    let page = daemon.run(&["status"]).success().stdout;
    assert!(page.contains("failing") && page.contains(&finding), "{page}");

    first.script(|request| request.answer(FIRST, 300));
    eventually("the finding to end", || {
        daemon.lookup(&fresh_name("test"));
        daemon.upstream_row(".", &first)["failing_with"].is_null()
    });
}
