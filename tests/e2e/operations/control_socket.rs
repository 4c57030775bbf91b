//! The control socket's return, and what `status` and `/ready` say of a broken override.

use super::*;

fn pid_in_status(daemon: &Daemon) -> Option<u64> {
    let status = daemon.run(&["status", "--json"]).stdout;
    serde_json::from_str::<serde_json::Value>(&status).ok()?["pid"].as_u64()
}

#[test]
fn it_comes_back_when_it_or_its_directory_is_removed() {
    let daemon = Daemon::block("whoami").start();
    let is_back = || pid_in_status(&daemon) == Some(daemon.pid().into());
    fs::remove_file(daemon.sandbox().path("state/control.sock")).unwrap();
    eventually("the socket", is_back);
    fs::remove_dir_all(daemon.sandbox().state_dir()).unwrap();
    eventually("the directory", is_back);
}

#[test]
fn it_comes_back_when_a_second_daemon_ends() {
    let first = Daemon::block("whoami").start();
    for signal in [Signal::TERM, Signal::KILL] {
        let directory = first.sandbox().state_dir();
        let second = Daemon::block("whoami").env("UNLOOP_STATE_DIR", directory.display()).start();
        throughout(std::time::Duration::from_secs(1), || {
            assert_eq!(pid_in_status(&first), Some(second.pid().into()));
        });
        second.signal(signal);
        eventually("the first daemon's socket", || {
            pid_in_status(&first) == Some(first.pid().into())
        });
    }
}

#[test]
fn a_broken_override_with_no_good_copy_is_not_ready() {
    let (upstream, ready) = (Upstream::answering("192.0.2.1"), free_address());
    let mut daemon = Daemon::block(&format!("ready {ready}\nforward . {upstream}"))
        .override_file("namserver 127.0.0.1:1\n")
        .start();
    assert_eq!(status_of(ready, "/ready"), Some(503));
    assert_eq!(daemon.status()["override_lost"], true);
    let shown = daemon.run(&["status"]).output();
    assert!(shown.contains("no override is in force") && !shown.contains("last good"), "{shown}");
    daemon.run(&["override", "show"]).expect_code(1).says("no good copy");

    daemon.write("state/upstreams.conf", &format!("nameserver {upstream}\n"));
    eventually("readiness", || status_of(ready, "/ready") == Some(200));
    daemon.write("state/upstreams.conf", "namserver 127.0.0.1:1\n");
    eventually("the error", || daemon.status()["override_error"].is_string());
    assert_eq!(status_of(ready, "/ready"), Some(200));
    daemon.restart();
    assert_eq!(status_of(ready, "/ready"), Some(200), "the good copy is in force");
    assert_eq!(daemon.status()["override_lost"], false);
}
