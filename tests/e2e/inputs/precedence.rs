//! Which of the Corefile and the override decides where a query goes.

use super::*;

#[test]
fn the_longest_override_zone_wins_unless_the_stanza_is_longer() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::corefile(&format!(
        "cluster.local:@port {{\nbind 127.0.0.1\nforward . {stock}\n}}\n\
         .:@port {{\nbind 127.0.0.1\nforward lab.corp.test {stock}\nforward . {stock}\n}}\n"
    ))
    .override_file(&format!(
        "nameserver {first}\nforward corp.test {second}\nforward db.cluster.local {second}\n"
    ))
    .start();
    let answer = |name| daemon.lookup(name).ips();

    assert_eq!(answer("a.test"), [FIRST]);
    assert_eq!(answer("notcorp.test"), [FIRST]);
    assert_eq!(answer("A.Corp.Test"), [SECOND]);
    assert_eq!(answer("a.lab.corp.test"), [STOCK]);
    assert_eq!(answer("a.cluster.local"), [STOCK]);
    assert_eq!(answer("a.db.cluster.local"), [SECOND]);

    daemon.edit_override(&format!("set --zone cluster.local {first}"));
    daemon.wait_for_answer("cluster.local", FIRST);
}

#[test]
fn a_network_stands_for_its_reverse_zones() {
    let [stock, first, _] = upstreams();
    let daemon = Daemon::forwarding_to(&stock)
        .override_file(&format!("forward 10.2.0.0/23 {first}"))
        .start();
    assert_eq!(daemon.lookup("9.1.2.10.in-addr.arpa").ips(), [FIRST]);
    assert_eq!(daemon.lookup("9.2.2.10.in-addr.arpa").ips(), [STOCK]);
}

#[test]
fn override_upstreams_fail_over_in_order_and_return_to_the_first() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::forwarding_to(&stock).override_file(&format!("{first}, {second}")).start();
    for code in [ServFail, Refused] {
        first.script(move |request| request.reply(code));
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [SECOND]);
    }
    first.script(|request| request.answer(FIRST, 300));
    daemon.wait_for_answer("test", FIRST);
    assert!(stock.queries().is_empty());
}

#[test]
fn host_lines_beat_the_cache_and_every_upstream() {
    let [stock, ..] = upstreams();
    let daemon = Daemon::block(&format!("cache\nforward . {stock}")).start();
    assert_eq!(daemon.lookup("registry.test").ips(), [STOCK]);

    daemon.edit_override("set --host Registry.Test 192.0.2.60");
    eventually("the fixed answer", || daemon.lookup("registry.test").ips() == ["192.0.2.60"]);
    let other_family = daemon.ask(&query("registry.test", AAAA));
    assert_eq!((other_family.response_code, other_family.answers.len()), (NoError, 0));
    assert_eq!(daemon.lookup("under.registry.test").ips(), [STOCK]);

    daemon.edit_override("unset --host registry.test");
    eventually("the upstream's answer", || daemon.lookup("registry.test").ips() == [STOCK]);
}

#[test]
fn the_fallback_is_a_last_resort_that_gets_no_private_names() {
    let [mut stock, _, fallback] = upstreams();
    let daemon = Daemon::forwarding_to(&stock)
        .override_file(&format!("forward corp.test {}\nfallback {fallback}\n", free_address()))
        .start();
    daemon.wait_for_answer("test", STOCK);

    stock.stop();
    daemon.wait_for_answer("test", SECOND);
    for private in ["a.corp.test", "a.svc.cluster.local", "1.0.168.192.in-addr.arpa"] {
        assert_eq!(daemon.lookup(private).response_code, ServFail, "{private}");
        assert_eq!(fallback.count(private), 0);
    }

    stock.resume();
    daemon.wait_for_answer("test", STOCK);
}
