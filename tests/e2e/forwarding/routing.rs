//! Which stanza takes a query, and which of its upstreams.

use super::*;

fn three_upstreams() -> [Upstream; 3] {
    [FIRST, SECOND, THIRD].map(Upstream::answering)
}

/// Waits for twelve answers in a row that fit a policy. Not every run does, because a late reply
/// makes the daemon ask the next upstream too.
#[track_caller]
fn assert_policy(policy: &str, fits: impl Fn(&[String]) -> bool) {
    let [first, second, third] = three_upstreams();
    let daemon = forwarding(&[&first, &second, &third], policy);
    let mut answers = Vec::new();
    eventually("a run of answers that fits the policy", || {
        answers.extend((0..12).flat_map(|_| daemon.lookup(&fresh_name("test")).ips()));
        answers.windows(12).any(&fits)
    });
}

#[test]
fn sequential_keeps_to_the_first() {
    assert_policy("policy sequential", |run| run == [FIRST; 12]);
}

#[test]
fn round_robin_takes_turns() {
    assert_policy("policy round_robin", |run| run == [FIRST, SECOND, THIRD].repeat(4));
}

#[test]
fn the_default_policy_is_random() {
    // Neither of the others gives each upstream two turns in a row.
    assert_policy("", |run| {
        [FIRST, SECOND, THIRD].iter().all(|&one| run.windows(2).any(|pair| pair == [one; 2]))
    });
}

#[test]
fn the_first_stanza_that_matches_wins_not_the_longest() {
    let [first, second, third] = three_upstreams();
    let daemon = Daemon::block(&format!(
        "forward corp.test {first} {{\nexcept public.corp.test Open.Corp.Test.\n}}
        forward dev.corp.test {second}
        forward . {third}"
    ))
    .start();

    assert_eq!(daemon.lookup("a.dev.corp.test").ips(), [FIRST]);
    assert_eq!(daemon.lookup("notpublic.corp.test").ips(), [FIRST]);
    for name in ["public.corp.test", "a.open.corp.test", "other.test"] {
        assert_eq!(daemon.lookup(name).ips(), [THIRD], "{name}");
    }
}

#[test]
fn a_name_that_no_stanza_takes_fails() {
    let upstream = Upstream::answering(FIRST);
    let daemon = Daemon::block(&format!("forward 10.0.0.0/8 {upstream}")).start();
    assert_eq!(daemon.ask(&query("1.0.0.10.in-addr.arpa", PTR)).response_code, NoError);

    let reply = daemon.lookup("other.test");
    assert_eq!((reply.response_code, reply.recursion_available), (ServFail, true));
}

#[test]
fn an_address_named_twice_is_one_upstream() {
    let upstream = Upstream::answering(FIRST);
    let daemon = forwarding(&[&upstream, &format!("dns://{upstream}")], "");
    assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
    assert_eq!(daemon.status()["upstreams"].as_array().unwrap().len(), 1);
}

#[test]
fn an_upstreams_error_goes_to_the_client_unless_failover_names_it() {
    let (first, second) = (Upstream::new(reply_by_name), Upstream::answering(SECOND));
    let daemon = forwarding(&[&first, &second], "policy sequential; failover REFUSED NXDOMAIN");
    assert_eq!(daemon.lookup("refused.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("nxdomain.test").ips(), [SECOND]);
    eventually("the error", || daemon.lookup("servfail.test").response_code == ServFail);
    assert_eq!(daemon.log_lines("plugin/errors"), [""; 0], "that is not the daemon's error");
}

#[test]
fn when_every_upstream_fails_over_the_last_reply_is_returned() {
    let (first, second) = (Upstream::replying(ServFail), Upstream::replying(Refused));
    let daemon = forwarding(&[&first, &second], "policy sequential; failover SERVFAIL REFUSED");
    eventually("the second's reply, with each asked once", || {
        let name = fresh_name("test");
        let code = daemon.lookup(&name).response_code;
        (code, first.count(&name), second.count(&name)) == (Refused, 1, 1)
    });
}

#[test]
fn next_hands_the_query_to_the_following_stanza() {
    let (first, second) = (Upstream::new(reply_by_name), Upstream::answering(SECOND));
    let two_stanzas =
        |options| Daemon::block(&(stanza(&[&first], options) + &stanza(&[&second], ""))).start();

    let daemon = two_stanzas("next NXDOMAIN REFUSED");
    assert_eq!(daemon.lookup("nxdomain.test").ips(), [SECOND]);
    assert_eq!(daemon.tcp().lookup("refused.test").ips(), [SECOND]);
    assert_eq!(daemon.lookup("answer.test").ips(), [FIRST]);
    assert!(daemon.lookup("nodata.test").answers.is_empty());
    assert_eq!(daemon.log_lines("[WARNING]"), [""; 0], "the second stanza is not shadowed");

    let daemon = two_stanzas("next_on_nodata");
    assert_eq!(daemon.lookup("nodata.test").ips(), [SECOND]);
    assert_eq!(daemon.lookup("nxdomain.test").response_code, NXDomain);
}

#[test]
fn next_needs_a_reply_and_a_following_stanza() {
    let (denying, working) = (Upstream::replying(NXDomain), Upstream::answering(SECOND));
    assert_eq!(forwarding(&[&denying], "next NXDOMAIN").lookup("a.test").response_code, NXDomain);

    let dead = stanza(&[&free_address()], "next SERVFAIL");
    let daemon = Daemon::block(&(dead + &stanza(&[&working], ""))).start();
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);
}
