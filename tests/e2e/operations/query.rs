//! `unloop query`.

use hickory_proto::rr::rdata;
use serde_json::{Value, json};

use super::*;

#[track_caller]
fn ask(daemon: &Daemon, words: &str) -> Value {
    let words = ["query", "--json"].into_iter().chain(words.split(' '));
    daemon.run(&words.collect::<Vec<_>>()).success().json()
}

/// The steps of one kind, each as the values of these fields.
fn steps(report: &Value, kind: &str, fields: &[&str]) -> Vec<String> {
    let steps = report["steps"].as_array().unwrap().iter().filter(|step| step["kind"] == kind);
    let words = |step: &Value| {
        fields.iter().map(|&it| step[it].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" | ")
    };
    steps.map(words).collect()
}

fn origin(report: &Value) -> Value {
    json!([report["cache"], report["upstream"], report["source"]])
}

#[test]
fn a_miss_and_a_hit_name_the_upstream_and_its_line_as_status_does() {
    let (public, private) = (Upstream::answering("192.0.2.1"), Upstream::answering("192.0.2.2"));
    let daemon = Daemon::block(&format!("cache 30\nforward . {public}"))
        .override_file(&format!("# A comment.\nforward corp.test {private}\n"))
        .start();

    for (name, zone, upstream, address) in [
        ("a.test.", ".", &public, "192.0.2.1"),
        ("a.corp.test.", "corp.test.", &private, "192.0.2.2"),
    ] {
        let row = daemon.upstream_row(zone, upstream);
        let miss = ask(&daemon, name);
        assert_eq!(origin(&miss), json!(["miss", row["address"], row["source"]]));
        assert_eq!(miss["rcode"], "NOERROR");
        assert_eq!(
            miss["answers"],
            json!([{"name": name, "type": "A", "ttl": 30, "data": address}])
        );
        assert_eq!(steps(&miss, "block", &["zone", "source"]), [". | Corefile:1"]);
        assert_eq!(steps(&miss, "route", &["zone"]), [zone]);
        let attempts = steps(&miss, "attempt", &["upstream", "protocol", "outcome"]);
        assert!(attempts.contains(&format!("{upstream} | udp | NOERROR")), "{attempts:?}");

        let hit = ask(&daemon, name);
        assert_eq!(origin(&hit), json!(["hit", row["address"], row["source"]]));
        assert_eq!(steps(&hit, "attempt", &[]).len(), 0);
    }
    // It is the cache that clients use.
    daemon.lookup("b.test");
    assert_eq!(ask(&daemon, "b.test")["cache"], "hit");
}

#[test]
fn no_cache_neither_reads_nor_stores() {
    let upstream = Upstream::answering("192.0.2.1");
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    daemon.lookup("a.test");
    upstream.script(|request| request.answer("192.0.2.2", 300));
    let report = ask(&daemon, "a.test --no-cache");
    assert_eq!(
        (&report["cache"], &report["answers"][0]["data"]),
        (&json!("miss"), &json!("192.0.2.2"))
    );
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.1"]);
}

#[test]
fn each_attempt_has_its_outcome_and_its_time() {
    let (silent, closed, refusing) =
        (Upstream::silent(), free_address(), Upstream::replying(Refused));
    let working = Upstream::answering("192.0.2.1");
    let options = "{\npolicy sequential\nfailover REFUSED\nread_timeout 500ms\nmax_fails 0\n}";
    let daemon =
        Daemon::block(&format!("forward . {silent} {closed} {refusing} {working} {options}"))
            .start();

    let report = ask(&daemon, "a.test");
    assert_eq!(report["upstream"], working.to_string());
    let attempts = steps(&report, "attempt", &["upstream", "outcome"]);
    assert_eq!(attempts[0], format!("{silent} | no reply"));
    for expected in [
        format!("{closed} | connection refused"),
        format!("{refusing} | REFUSED"),
        format!("{working} | NOERROR"),
    ] {
        assert!(
            attempts.iter().any(|it| it.starts_with(&expected)),
            "no {expected} in {attempts:?}"
        );
    }
    let mut all = report["steps"].as_array().unwrap().iter();
    let first = all.find(|step| step["kind"] == "attempt").unwrap();
    assert!(first["took_ms"].as_f64().unwrap() >= 500.0, "{first}");

    let text = daemon.run(&["query", "b.test"]).success().says(" A 192.0.2.1").stdout;
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
}

#[test]
fn a_failure_and_a_stale_answer_tell_their_cause() {
    let mut upstream = Upstream::new(|request| request.answer("192.0.2.1", 1));
    let cache = "cache {\nsuccess 99 9 0\nserve_stale 1h verify\n}";
    let daemon = Daemon::block(&format!("{cache}\nforward . {upstream}")).start();
    daemon.lookup("a.test");
    upstream.stop();

    let stale = wait_for("a stale answer", || {
        Some(ask(&daemon, "a.test")).filter(|report| report["cache"] != "hit")
    });
    assert_eq!(origin(&stale), json!(["stale", upstream.to_string(), "Corefile:7"]));
    assert_eq!(stale["extended_errors"][0]["code"], 3);

    let failed = ask(&daemon, "b.test");
    assert_eq!(
        (&failed["rcode"], origin(&failed)),
        (&json!("SERVFAIL"), json!(["miss", null, null]))
    );
    daemon.run(&["query", "b.test"]).says("connection refused").says("23 (Network Error)");
}

#[test]
fn the_directives_that_act_are_named_and_the_client_counts() {
    let daemon = Daemon::block(
        "errors\nrewrite name old.test new.test\nacl {\nblock net 192.0.2.0/24\n\
         drop net 2001:db8::/32\n}\nhosts /dev/null {\n192.0.2.7 new.test\n}",
    )
    .start();
    let acted = |report: &Value| steps(report, "directive", &["directive", "source", "action"]);

    let report = ask(&daemon, "old.test");
    assert_eq!(
        acted(&report)[..2],
        [
            "rewrite | Corefile:4 | changed the question to new.test. A",
            "hosts | Corefile:9 | answered"
        ]
    );
    assert_eq!(origin(&report), json!(["miss", null, null]));
    let blocked = ask(&daemon, "new.test --client 192.0.2.9");
    assert_eq!(blocked["rcode"], "REFUSED");
    assert_eq!(acted(&blocked), ["acl | Corefile:5 | answered"]);
    let dropped = ask(&daemon, "new.test aaaa --client 2001:db8::1");
    assert_eq!((&dropped["rcode"], &dropped["type"]), (&Value::Null, &json!("AAAA")));
    assert_eq!(ask(&daemon, "192.0.2.7")["answers"][0]["data"], "new.test.");
}

#[test]
fn a_query_that_joins_another_sees_its_attempt() {
    let (upstream, gate) = Upstream::gated("192.0.2.1");
    let daemon = Daemon::forwarding_to(&upstream).start();
    let client = daemon.udp().connect();
    client.send(&query("a.held.test", A).with_edns(1232));
    upstream.wait_for_query("a.held.test");
    let report = std::thread::scope(|scope| {
        let asking = scope.spawn(|| ask(&daemon, "a.held.test"));
        // A second client for a pending question makes the daemon probe for a loop.
        eventually("the query to join", || {
            upstream.probes().iter().any(|probe| probe.is_under("held.test"))
        });
        // Meanwhile the daemon answers everyone else.
        assert_eq!(ask(&daemon, "b.test")["rcode"], "NOERROR");
        gate.open();
        asking.join().unwrap()
    });
    assert_eq!(steps(&report, "joined", &[]).len(), 1);
    assert!(steps(&report, "attempt", &["outcome"]).contains(&"NOERROR".to_owned()), "{report}");
    assert_eq!(report["source"], "Corefile:3");
    assert_eq!(client.receive().ips(), ["192.0.2.1"]);
}

#[test]
fn text_from_the_network_stays_text() {
    let upstream = Upstream::new(|request| {
        let text =
            rdata::TXT::try_new([b"\x1b[2J\"\n\xc2\x9b".to_vec(), b"b".to_vec()].into_iter());
        let record = record(&request.name(), 5, RData::TXT(text.unwrap()));
        request.reply_with([record]).with_option(15, b"\0\0\x1b]0;title\x07")
    });
    let daemon = Daemon::forwarding_to(&upstream).start();
    let output = daemon.run(&["query", "a.test", "TXT"]).success();
    let output = output.says(r#""\027[2J\"\010\194\155" "b""#).says(r"\027]0;title\007");
    assert!(output.stdout.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')));
}

#[test]
fn a_large_answer_is_shown_whole() {
    let upstream = Upstream::new(|request| request.answer_many(200));
    let report = ask(&Daemon::forwarding_to(&upstream).start(), "a.test");
    assert_eq!(report["truncated"], true);
    assert_eq!(report["answers"].as_array().unwrap().len(), 200);
}

#[test]
fn the_listener_is_the_one_that_has_the_zone() {
    let other = free_port();
    let block = |zone, port| format!("{zone}:{port} {{\nbind 127.0.0.1\nwhoami\n}}\n");
    let corefile = block("a.test", "@port".to_owned()) + &block("b.test", other.to_string());
    let daemon = Daemon::corefile(&corefile).start();
    assert_eq!(steps(&ask(&daemon, "x.b.test"), "block", &["source"]), ["Corefile:5"]);
    let refused = ask(&daemon, &format!("x.a.test --port {other}"));
    assert_eq!(
        (&refused["rcode"], &refused["extended_errors"][0]["code"]),
        (&json!("REFUSED"), &json!(20))
    );
    daemon.run(&["query", "a.test", "--port", "1"]).expect_code(1).says("does not listen");
}

#[test]
fn bad_input_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run(&["query", "a..test"]).expect_code(2).says("empty label");
    sandbox.run(&["query", "a.test", "AAA"]).expect_code(2).says("unknown record type");
    sandbox.run(&["query", "a.test"]).expect_code(1).says("no daemon is running");
}
