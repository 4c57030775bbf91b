//! The command line and the signals of CoreDNS.

use std::time::Duration;

use crate::support::*;

const COREFILE: &str = ". {\nbind 127.0.0.1\nwhoami\n}";

fn answers(daemon: &Daemon) -> bool {
    daemon.udp().timeout(Duration::from_secs(1)).try_ask(&query("a.test", A)).is_some()
}

#[test]
fn flags_take_one_dash_or_two_and_a_space_or_an_equals_sign() {
    let calls: [&[&str]; 3] = [
        &["-conf", "other", "-dns.port", "@port"],
        &["--conf=other", "--dns.port=@port"],
        &["-conf=other", "-p", "@port", "-quiet=false"],
    ];
    for arguments in calls {
        let daemon = Daemon::arguments(arguments).file("other", COREFILE).start();
        daemon.wait_for_log(&format!(".:{} on 127.0.0.1", daemon.address.port()));
        assert_eq!(daemon.lookup("a.test").response_code, NoError);
    }
}

#[test]
fn without_conf_the_corefile_in_the_working_directory_runs() {
    let daemon = Daemon::arguments(&["-dns.port", "@port"]).file("Corefile", COREFILE).start();
    assert_eq!(daemon.lookup("a.test").additionals.len(), 2);
}

#[test]
fn the_corefile_may_come_from_standard_input() {
    for name in ["stdin", "/dev/stdin", "/dev/fd/0"] {
        let daemon = Daemon::arguments(&["-conf", name, "-p", "@port"])
            .under(&["sh", "-c", r#"mkfifo pipe; cat piped >pipe & exec "$0" "$@" <pipe"#])
            .file("piped", COREFILE)
            .start();
        assert_eq!(daemon.lookup("a.test").response_code, NoError, "{name}");
    }
}

#[test]
fn quiet_hides_the_banner_but_not_the_log() {
    let corefile = COREFILE.replace("whoami", "log\nwhoami");
    let daemon = Daemon::arguments(&["-quiet", "-p", "@port"]).file("Corefile", &corefile).spawn();
    eventually("an answer", || answers(&daemon));
    daemon.wait_for_log("A IN a.test.");
    assert!(daemon.log().lines().all(|line| line.starts_with('[')), "{}", daemon.log());
}

#[test]
fn version_names_unloop_and_plugins_lists_the_directives() {
    let sandbox = Sandbox::new();
    let version = sandbox.run(&["-version"]).success().stdout;
    assert_eq!(version.lines().next(), Some(concat!("unloop-", env!("CARGO_PKG_VERSION"))));
    let plugins = sandbox.run(&["-plugins"]).success().stdout;
    for directive in ["bind", "cache", "forward", "prometheus"] {
        assert!(plugins.lines().any(|line| line == directive), "{plugins}");
    }
}

#[test]
fn a_stray_argument_or_a_bad_corefile_exits_with_1() {
    let sandbox = Sandbox::new();
    sandbox.write("typo", ". {\nfroward . 127.0.0.1\n}");
    for (arguments, cause) in [
        (["-conf", "typo", "stray"].as_slice(), "stray"),
        (&["-conf", "absent"], "absent"),
        (&["-conf", "typo"], "typo:2"),
    ] {
        let finished = sandbox.run(arguments).expect_code(1);
        assert!(finished.stderr.contains(cause), "{finished:?}");
    }
}

#[test]
fn the_pidfile_lasts_until_a_signal_ends_the_process() {
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT] {
        let arguments = ["-p", "@port", "-pidfile", "pid"];
        let daemon = Daemon::arguments(&arguments).file("Corefile", COREFILE).start();
        let pidfile = daemon.sandbox().path("pid");
        let pid = wait_for("the pidfile", || {
            std::fs::read_to_string(&pidfile).ok().filter(|text| !text.is_empty())
        });
        assert_eq!(pid, format!("{}\n", daemon.pid()));
        daemon.signal(signal);
        assert_eq!(daemon.wait_for_exit().code(), Some(0), "{signal:?}");
        assert!(!pidfile.exists(), "{signal:?}");
    }
}

#[test]
fn term_lets_a_pending_query_finish() {
    let (gate, ready) = (Gate::default(), free_address());
    let held = gate.clone();
    let upstream = Upstream::new(move |request| {
        held.wait();
        request.answer("192.0.2.1", 300)
    });
    let daemon = Daemon::block(&format!("ready {ready}\nforward . {upstream}")).start();
    let pending = [daemon.udp(), daemon.tcp()].map(|client| {
        let name = format!("{}.test", upstream.queries().len());
        let connection = client.send(&query(&name, A));
        eventually("the query to be forwarded", || upstream.count(&name) > 0);
        connection
    });
    daemon.signal(Signal::TERM);
    eventually("the shutdown to begin", || super::status_of(ready, "/ready") != Some(200));
    gate.open();
    for connection in pending {
        assert_eq!(connection.receive().ips(), ["192.0.2.1"]);
    }
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
}
