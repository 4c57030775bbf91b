//! `unloop status`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

#[test]
fn json_describes_the_daemon_its_upstreams_and_its_cache() {
    let (daemon, upstream) = caching_daemon();
    for name in ["a.test", "a.test", "a.test", "b.test"] {
        daemon.lookup(name);
    }
    let status = daemon.status();
    assert_eq!(status["pid"], daemon.pid());
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(status["listeners"], json!([format!("dns://{daemon}")]));
    assert_eq!(status["load_error"], json!(null));
    let cache = &status["cache"];
    assert_eq!([&cache["entries"], &cache["hits"], &cache["misses"]], [2, 2, 2]);

    let row = daemon.upstream_row(".", &upstream);
    assert_eq!([&row["source"], &row["state"]], ["Corefile:4", "healthy"]);
    assert!(row["round_trip_ms"].as_f64().unwrap() > 0.0, "{row}");
}

#[test]
fn each_upstream_is_listed_under_its_zone_with_its_source() {
    let [stock, corp, chosen, spare] = [(); 4].map(|()| Upstream::answering(ANSWER));
    let daemon = Daemon::block(&format!("forward corp.test {corp}\nforward . {stock}"))
        .override_file(&format!("# Ours.\nnameserver {chosen}\nfallback {spare}\n"))
        .start();

    assert_eq!(daemon.upstream_row("corp.test.", &corp)["source"], "Corefile:3");
    assert_eq!(daemon.upstream_row(".", &chosen)["source"], "upstreams.conf:2");
    assert_eq!(daemon.upstream_row(".", &spare)["fallback"], true);
    assert_eq!(daemon.upstream_row(".", &stock), json!(null));
}

#[test]
fn the_table_has_a_line_for_each_upstream_and_no_colour_in_a_pipe() {
    let upstream = Upstream::answering(ANSWER);
    let daemon = Daemon::forwarding_to(&format!("127.0.0.1:@port {upstream}")).start();
    daemon.wait_for_state(".", &daemon, "looping");
    daemon.lookup("a.test");

    let table = daemon.run(&["status"]).stdout;
    for (address, state) in [(daemon.to_string(), "looping"), (upstream.to_string(), "healthy")] {
        let is_row = |line: &str| [&address, state, "Corefile:3"].iter().all(|w| line.contains(w));
        assert!(table.lines().any(is_row), "{table}");
    }
    assert!(!table.contains('\x1b'), "{table:?}");

    let mut on_a_terminal = daemon.sandbox().command(UNLOOP);
    run(on_a_terminal.arg("status").env("CLICOLOR_FORCE", "1")).says("\x1b[");
}

#[test]
fn without_a_daemon_it_says_where_it_looked() {
    let (daemon, _upstream) = caching_daemon();
    daemon.run(&["status"]).success();
    daemon.kill();
    let state_dir = daemon.sandbox().state_dir();
    for sandbox in [daemon.sandbox(), &Sandbox::new()] {
        let outcome = run(sandbox.command(UNLOOP).arg("status").arg("--state-dir").arg(&state_dir));
        outcome.expect_code(1).says(state_dir.to_str().unwrap());
    }
}

#[test]
fn a_broken_override_is_shown_and_only_check_fails_for_it() {
    let upstream = Upstream::answering(ANSWER);
    let daemon = Daemon::forwarding_to(&upstream).override_file("nameserver nonsense\n").start();
    daemon.run(&["status"]).success().says("error: no override is in force").says("nonsense");
    daemon.run(&["check"]).expect_code(1).says("nonsense");
}

#[test]
fn only_the_owner_may_use_the_control_socket() {
    let (daemon, _upstream) = caching_daemon();
    let socket = daemon.sandbox().path("state/control.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o077, 0);
}
