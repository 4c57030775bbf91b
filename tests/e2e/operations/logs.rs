//! `log` and `errors`.

use hickory_proto::op::Query;
use regex::Regex;

use crate::support::*;

/// Answers by the name's first label.
fn varied_upstream() -> Upstream {
    Upstream::new(|request| match request.name().split('.').next() {
        Some("absent") => request.deny(NXDomain, 60),
        Some("empty") => request.deny(NoError, 60),
        Some("broken") => request.reply(ServFail),
        _ => request.answer("192.0.2.1", 300),
    })
}

#[test]
fn the_default_line_is_that_of_coredns_for_misses_and_hits() {
    let upstream = varied_upstream();
    let daemon = Daemon::block(&format!("log\ncache\nforward . {upstream}")).start();
    let cases = [
        (daemon.udp(), query("A.test", A), "udp 24 false 512"),
        (daemon.tcp(), query("a.test", A), "tcp 24 false 65535"),
        (daemon.udp(), query("a.test", A).with_edns(1100).with_dnssec_ok(), "udp 35 true 1100"),
    ];
    for (client, question, middle) in cases {
        client.ask(&question);
        let (line, id) = (daemon.wait_for_log(middle), question.id);
        let pattern = format!(
            r#"^\[INFO\] 127\.0\.0\.1:\d+ - {id} "A IN a\.test\. {middle}" NOERROR qr,rd,ra \d+ \d+(\.\d+)?s$"#
        );
        assert!(Regex::new(&pattern).unwrap().is_match(&line), "{line}");
    }
}

#[test]
fn the_first_rule_for_a_name_decides_by_class() {
    let upstream = varied_upstream();
    let daemon = Daemon::block(&format!(
        "log denied also \"> denial {{name}}\" {{\nclass denial\n}}\n\
         log failed \"> error {{name}}\" {{\nclass error\n}}\n\
         log . \"> success {{name}}\" {{\nclass success\n}}\n\
         forward . {upstream}"
    ))
    .workers(1)
    .start();
    for zone in ["also", "failed", "other"] {
        for label in ["absent", "empty", "broken", "fine"] {
            daemon.lookup(&format!("{label}.{zone}"));
        }
    }
    daemon.wait_for_log("fine.other.");
    assert_eq!(
        daemon.log_lines("] > "),
        [
            "[INFO] > denial absent.also.",
            "[INFO] > denial empty.also.",
            "[INFO] > error broken.failed.",
            "[INFO] > success fine.other.",
        ]
    );
}

#[test]
fn a_name_cannot_forge_a_line() {
    let daemon = Daemon::block(&format!("errors\nlog\nforward . {}", free_address())).start();
    let mut question = Message::query();
    let name = Name::from_labels([b"x\n[info] \"\x1b\xff".as_slice(), b"test"]).unwrap();
    question.add_query(Query::query(name, A));
    daemon.ask(&question);
    let escaped = r#"x\010[info]\032\"\027\255.test."#;
    daemon.wait_for_log(&format!("\"A IN {escaped} udp"));
    daemon.wait_for_log(&format!("[ERROR] plugin/errors: 2 {escaped} A: "));
    assert!(!daemon.log().contains("\n[info]"));
}

#[test]
fn an_output_that_nobody_reads_does_not_hold_up_queries() {
    let (unread, stdout) = std::io::pipe().unwrap();
    let daemon = Daemon::block(&format!("log . \"{{name}} {}\"\nwhoami", "x".repeat(4000)))
        .spawn_with(|command| Process::spawn_with_stdout(command, Some(stdout.into())));
    let connection = wait_for("the listener", || daemon.tcp().try_connect().ok());
    // Four megabytes: more than the pipe and the daemon's backlog hold.
    for _ in 0..1000 {
        assert_eq!(connection.ask(&query("a.test", A)).response_code, NoError);
    }
    let lines = std::io::BufRead::lines(std::io::BufReader::new(unread));
    let reader = std::thread::spawn(|| lines.map_while(Result::ok).any(|l| l.contains("dropped")));
    eventually("a count of the dropped lines", || reader.is_finished());
    assert!(reader.join().unwrap());
}

#[test]
fn errors_logs_failures_but_not_the_codes_of_upstreams() {
    let (upstream, dead) = (varied_upstream(), free_address());
    let daemon =
        Daemon::block(&format!("errors\nforward dead {dead}\nforward . {upstream}")).start();
    assert_eq!(daemon.lookup("broken.test").response_code, ServFail);
    assert_eq!(daemon.ask(&query("a.dead", MX)).response_code, ServFail);
    let line = daemon.wait_for_log("plugin/errors");
    assert!(line.starts_with("[ERROR] plugin/errors: 2 a.dead. MX: "), "{line}");
    assert!(line.contains(&dead.to_string()), "{line}");
}

#[test]
fn consolidated_errors_are_counted_and_reported_even_at_exit() {
    let daemon =
        Daemon::block("errors {\nconsolidate 1h \"^no next\" warning show_first\n}").start();
    (0..3).for_each(|n| drop(daemon.lookup(&format!("{n}.test"))));
    daemon.signal(Signal::TERM);
    daemon.wait_for_exit();
    assert_eq!(
        daemon.log_lines("plugin/errors"),
        [
            "[WARNING] plugin/errors: 2 0.test. A: no next plugin found",
            "[WARNING] plugin/errors: 3 errors like '^no next' occurred in last 1h0m0s",
        ]
    );
}

#[test]
fn debug_lines_need_the_directive() {
    for (directive, expected) in [("", 0), ("debug", 1)] {
        let errors = "errors {\nconsolidate 1h . debug\n}";
        let daemon = Daemon::block(&format!("{directive}\n{errors}")).start();
        daemon.lookup("a.test");
        daemon.signal(Signal::TERM);
        daemon.wait_for_exit();
        assert_eq!(daemon.log_lines("[DEBUG] plugin/errors").len(), expected);
    }
}
