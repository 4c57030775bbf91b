//! The override is never lost: not to a race, a kill, a typing mistake or a full disk.

use std::process::Stdio;
use std::time::Instant;
use std::{fs, thread};

use super::*;

#[test]
fn concurrent_edits_all_count() {
    let sandbox = Sandbox::new();
    thread::scope(|scope| {
        for n in 0..12 {
            let sandbox = &sandbox;
            scope.spawn(move || edit(sandbox, &format!("set --zone z{n}.test ::1")).success());
        }
    });
    assert_eq!(sandbox.read(OVERRIDE).lines().count(), 12);
}

#[test]
fn killed_edits_leave_the_old_file_or_the_new() {
    let sandbox = Sandbox::new();
    // Enough to make the writing a fair share of each run.
    let padding = format!("# {}\n", "x".repeat(200_000));
    let version = |n: u8| format!("nameserver 127.0.1.{n}\n{padding}");
    sandbox.write(OVERRIDE, version(0));
    let start = Instant::now();
    edit(&sandbox, "set 127.0.1.0").success();
    let one_run = start.elapsed();

    thread::scope(|scope| {
        for editor in 1..=3 {
            let (sandbox, version) = (&sandbox, &version);
            scope.spawn(move || {
                for _ in 0..30 {
                    let mut command = sandbox.command(UNLOOP);
                    command.args(["override", "set", "--no-check", &format!("127.0.1.{editor}")]);
                    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
                    thread::sleep(one_run.mul_f64(rand::random_range(0.0..2.0)));
                    child.kill().unwrap();
                    child.wait().unwrap();
                    for file in [OVERRIDE, "state/upstreams.conf.last-good"] {
                        let text = sandbox.read(file);
                        assert!((0..=3).any(|n| text == version(n)), "{file} is a mix");
                    }
                }
            });
        }
    });

    edit(&sandbox, "set 127.0.1.9").success();
    assert_eq!(sandbox.read(OVERRIDE), version(9));
    assert_eq!(
        listing(&sandbox.state_dir()),
        [".upstreams.conf.lock", "upstreams.conf", "upstreams.conf.last-good"]
    );
}

#[test]
fn an_override_holds_after_a_kill_and_a_restart() {
    let [stock, first, _] = upstreams();
    let mut daemon = Daemon::forwarding_to(&stock).start();
    daemon.edit_override(&format!("set {first}"));
    daemon.wait_for_answer("test", FIRST);

    daemon.restart();
    assert_eq!(daemon.lookup("at-once.test").ips(), [FIRST]);
    assert_eq!(daemon.upstream_row(".", &first)["source"], "upstreams.conf:1");
}

#[test]
fn a_broken_file_leaves_the_last_good_one_in_force_and_shows_everywhere() {
    let [stock, first, second] = upstreams();
    let metrics = free_address();
    let broken = || scrape(metrics).metric("unloop_override_broken", &[]);
    let mut daemon = Daemon::block(&format!("prometheus {metrics}\nforward . {stock}"))
        .override_file(&nameserver(&first))
        .start();
    assert_eq!(broken(), Some(0.0));

    daemon.write(OVERRIDE, &format!("{}namesever ::1\n", nameserver(&second)));
    for _ in 0..2 {
        assert!(daemon.wait_for_log("upstreams.conf:2").contains("did you mean `nameserver`?"));
        eventually("the metric", || broken() == Some(1.0));
        assert!(daemon.status()["override_error"].as_str().unwrap().contains("upstreams.conf:2"));
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [FIRST]);
        daemon.restart();
    }

    daemon.write(OVERRIDE, &nameserver(&second));
    daemon.wait_for_answer("test", SECOND);
    eventually("the metric", || broken() == Some(0.0));
    assert!(daemon.status()["override_error"].is_null());
}

#[test]
fn a_removed_override_does_not_come_back_as_the_last_good_one() {
    let [stock, first, _] = upstreams();
    let mut daemon = Daemon::forwarding_to(&stock).override_file(&nameserver(&first)).start();
    fs::remove_file(daemon.sandbox().override_file()).unwrap();
    daemon.wait_for_answer("test", STOCK);

    daemon.write(OVERRIDE, "broken\n");
    daemon.restart();
    assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_full_disk_loses_nothing() {
    in_namespace(|| {
        let [stock, first, second] = upstreams();
        let sandbox = Sandbox::new();
        mount_tmpfs(sandbox.state_dir().to_str().unwrap(), "size=64k");
        edit(&sandbox, &format!("set {first}")).success();
        let filler = sandbox.path("state/filler");
        fs::write(&filler, vec![0; 1 << 17]).unwrap_err();
        let daemon = Daemon::forwarding_to(&stock).sandbox(sandbox).start();

        edit(daemon.sandbox(), &format!("set {second}")).expect_code(1).says("No space left");
        assert_eq!(daemon.sandbox().read(OVERRIDE), nameserver(&first));
        assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);

        fs::remove_file(filler).unwrap();
        daemon.edit_override(&format!("set {second}"));
        daemon.wait_for_answer("test", SECOND);
    });
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_read_only_disk_is_a_warning_to_the_daemon_and_an_error_to_set() {
    in_namespace(|| {
        let [stock, first, _] = upstreams();
        let sandbox = Sandbox::new();
        mount_tmpfs(sandbox.state_dir().to_str().unwrap(), "ro");
        edit(&sandbox, "set ::1").expect_code(1).says("Read-only file system");

        let daemon = Daemon::forwarding_to(&stock)
            .sandbox(sandbox)
            .args(&["--override", "other.conf"])
            .file("other.conf", &nameserver(&first))
            .start();
        assert!(daemon.wait_for_log("last-good").starts_with("[WARNING]"));
        assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
    });
}
