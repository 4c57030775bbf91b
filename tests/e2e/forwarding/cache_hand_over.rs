//! What a successor gets of its predecessor's cache.

use std::thread::sleep;
use std::time::Duration;

use super::*;

#[track_caller]
fn replace(daemon: &mut Daemon) {
    let successor = daemon.spawn_successor(2);
    assert!(daemon.switch_to(successor).wait_for_exit().success());
}

#[test]
fn entries_stay_as_fresh_as_they_were() {
    for cache in ["cache", "cache {\nserve_stale\n}"] {
        let upstream = Upstream::new(reply_by_name);
        let mut daemon = Daemon::block(&format!("{cache}\nforward . {upstream}")).start();
        let mut questions = vec![
            query("nxdomain.300.test", A),
            query("a.test", A).with_dnssec_ok(),
            query("a.test", A).with_option(0xffee, b"tag"),
        ];
        // Enough for several frames.
        questions.extend((0..1000).map(|n| query(&format!("name-{n}.test"), A)));
        questions.iter().for_each(|question| drop(daemon.ask(question)));
        sleep(Duration::from_millis(1100));
        let asked = upstream.queries().len();

        replace(&mut daemon);
        for question in &questions {
            assert!((200..300).contains(&daemon.ask(question).ttl()));
        }
        assert_eq!(upstream.queries().len(), asked);
        assert_eq!(cached(&daemon, &["name-7.test"])[0]["upstream"], upstream.to_string());
        assert!(!daemon.sandbox().path("state/cache").exists(), "the old daemon saved");
        daemon.lookup("a.test");
        assert!(upstream.queries().len() > asked, "DO and the tag are part of the key");
    }
}

#[test]
fn the_successors_own_upstreams_and_limits_apply() {
    let (old, new) = (Upstream::answering(FIRST), Upstream::answering(SECOND));
    let mut daemon = Daemon::block(&format!("cache\nforward . {old}")).start();
    ["a.test", "a.corp.test"].iter().for_each(|name| drop(daemon.lookup(name)));
    old.script(|request| request.answer(THIRD, 300));

    daemon.write_block(&format!("cache 100\nforward corp.test {new}\nforward . {old}"));
    replace(&mut daemon);
    let kept = daemon.lookup("a.test");
    assert!(kept.ips() == [FIRST] && kept.ttl() <= 100, "{kept}");
    assert_eq!(daemon.lookup("a.corp.test").ips(), [SECOND]);
}

#[test]
fn a_backups_answer_lasts_only_until_an_upstream_answers() {
    let (first, backup) = (Upstream::replying(ServFail), Upstream::answering(SECOND));
    let forward = stanza(&[&first, &backup], "policy sequential;failover SERVFAIL");
    let mut daemon = Daemon::block(&format!("cache {{\nserve_stale\n}}\n{forward}")).start();
    for name in ["a.test", "b.test"] {
        assert_eq!(daemon.lookup(name).ips(), [SECOND]);
    }
    backup.script(|request| request.reply(ServFail));
    replace(&mut daemon);
    assert_eq!(daemon.lookup("a.test").ips(), [SECOND]);

    first.script(|request| request.answer(FIRST, 300));
    assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
    first.script(|request| request.reply(ServFail));
    assert_eq!(daemon.lookup("b.test").response_code, ServFail);
}

#[test]
fn answers_that_cover_for_a_mistyped_override_go_on_doing_so() {
    let upstream = Upstream::answering("192.0.2.1");
    let mut daemon =
        Daemon::block(&format!("cache {{\nserve_stale\n}}\nforward . {upstream}")).start();
    daemon.lookup("a.test");
    daemon.edit_override(&format!("set {}", free_address()));
    replace(&mut daemon);
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.1"]);
    let working = Upstream::answering("192.0.2.2");
    daemon.edit_override(&format!("set {working}"));
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.2"]);
}
