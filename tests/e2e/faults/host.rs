//! Faults of the machine: descriptors, the output, the disk and the clock.

use std::path::PathBuf;

use super::*;

#[test]
fn running_out_of_descriptors_is_survived() {
    let chosen = Upstream::answering(ANSWER);
    let (daemon, stock) = start("", |builder| builder.override_file(&chosen.to_string()));
    let usual = daemon.limit_descriptors(Some(3));
    let waiting = daemon.tcp().send(&query(CACHED, A));

    // Long enough for the daemon to fail to read the override file again.
    throughout(Duration::from_millis(700), || {
        assert_eq!(daemon.lookup(CACHED).ips(), [ANSWER]);
        assert!(matches!(daemon.lookup(&fresh_name("test")).response_code, NoError | ServFail));
    });
    assert_idle(&daemon);

    daemon.limit_descriptors(usual);
    assert_eq!(waiting.receive().ips(), [ANSWER]);
    assert_serves(&daemon);
    assert!(stock.queries().is_empty(), "the override was dropped");
}

#[test]
fn a_resolv_conf_that_cannot_be_opened_for_lack_of_descriptors_stays_in_force() {
    let upstream = Upstream::answering(ANSWER);
    let daemon = Daemon::block("forward . ./resolv.conf")
        .file("resolv.conf", &format!("nameserver {upstream}\n"))
        .workers(1)
        .start();
    assert_serves(&daemon);
    daemon.limit_descriptors(Some(3));
    // Long enough for the daemon to fail to read the file again.
    throughout(Duration::from_millis(1500), || {
        assert_eq!(daemon.lookup(&fresh_name("test")).ips(), [ANSWER]);
    });
}

#[test]
fn a_large_file_that_is_edited_while_descriptors_are_out_is_read_once_they_are_back() {
    let text =
        |address| format!("{}host {address} a.test\n", "# too large to compare\n".repeat(5000));
    let (daemon, _upstream) = start("", |builder| builder.override_file(&text(ANSWER)));
    let usual = daemon.limit_descriptors(Some(3));
    daemon.write("state/upstreams.conf", &text(OTHER_ANSWER));
    daemon.wait_for_log("Too many open files");
    daemon.limit_descriptors(usual);
    eventually("the edit", || daemon.lookup("a.test").ips() == [OTHER_ANSWER]);
}

#[test]
fn a_limit_on_the_size_of_files_is_like_a_full_disk() {
    let (daemon, _upstream) = start("", |builder| builder.under(&["prlimit", "--fsize=0"]));
    daemon.write("state/upstreams.conf", &format!("host {OTHER_ANSWER} a.test\n"));
    daemon.wait_for_log("File too large");
    eventually("the edit", || daemon.lookup("a.test").ips() == [OTHER_ANSWER]);
    assert_serves(&daemon);
}

#[test]
fn connections_to_slow_upstreams_cannot_take_every_descriptor() {
    let (slow, gate) = Upstream::gated(ANSWER);
    let forward = format!("forward . {slow} {{\nforce_tcp\nread_timeout 1m\n}}");
    let daemon = Daemon::block(&forward).workers(1).under(&["prlimit", "--nofile=60"]).start();
    let (before, client) = (daemon.descriptors(), daemon.udp().connect());
    for _ in 0..100 {
        client.send(&query(&fresh_name("held.test"), A));
    }
    // Long enough for each query to be retried, and a retry prefers a new connection.
    throughout(Duration::from_secs(1), || assert!(daemon.descriptors() <= before + 20));
    gate.open();
    (0..100).for_each(|_| assert_eq!(client.receive().ips(), [ANSWER]));
}

#[test]
fn a_closed_output_does_not_stop_service() {
    let (_, writer) = std::io::pipe().unwrap();
    let upstream = Upstream::answering(ANSWER);
    let daemon = Daemon::block(&format!("log\ncache\nforward . {upstream}"))
        .spawn_with(|command| Process::spawn_with_stdout(command, Some(writer.into())));
    eventually("service", || daemon.tcp().try_connect().is_ok());

    assert_serves(&daemon);
    assert_idle(&daemon);
    assert_serves(&daemon);
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
}

#[test]
fn commands_survive_a_closed_output() {
    let (daemon, _upstream) = start("", |builder| builder);
    for arguments in [&["status"][..], &["status", "--json"], &["check", "Corefile"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = daemon.sandbox().command(UNLOOP);
        command.args(arguments);
        let process = Process::spawn_with_stdout(command, Some(writer.into()));
        assert!(matches!(process.wait_for_exit().code(), Some(0 | 1)), "{arguments:?}");
    }
}

#[test]
fn a_state_directory_that_cannot_be_made_is_a_warning() {
    let (daemon, _upstream) = start("", |builder| {
        builder
            .file("a-file", "")
            .env("UNLOOP_STATE_DIR", "a-file/state")
            .args(&["--keep-last-good"])
    });
    daemon.wait_for_line("a warning", |l| l.starts_with("[WARNING]") && l.contains("a-file/state"));
    assert_serves(&daemon);
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn on_a_full_or_read_only_disk_the_override_still_applies() {
    in_namespace(|| {
        for options in ["size=4k", "ro"] {
            let (sandbox, chosen) = (Sandbox::new(), Upstream::answering(OTHER_ANSWER));
            mount_tmpfs(sandbox.state_dir().to_str().unwrap(), options);
            let _ = fs::write(sandbox.path("state/ballast"), [0; 8192]);
            let (daemon, _upstream) = start("", |builder| {
                builder.sandbox(sandbox).args(&["--keep-last-good", "--override", "mounted.conf"])
            });
            daemon.wait_for_log("[WARNING]");

            daemon.write("mounted.conf", &format!("nameserver {chosen}"));
            daemon.wait_for_answer("test", OTHER_ANSWER);
            assert_idle(&daemon);
        }
    });
}

fn libfaketime() -> PathBuf {
    let architecture = std::env::consts::ARCH;
    format!("/usr/lib/{architecture}-linux-gnu/faketime/libfaketimeMT.so.1").into()
}

#[test]
#[ignore = "needs libfaketime"]
fn the_wall_clock_may_jump_either_way() {
    assert!(libfaketime().exists(), "install libfaketime");
    let (daemon, upstream) = start("", |builder| {
        builder
            .file("offset", "+0")
            .env("LD_PRELOAD", libfaketime().display())
            .env("FAKETIME_TIMESTAMP_FILE", "offset")
            .env("FAKETIME_NO_CACHE", 1)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", 1)
    });
    let maps = fs::read_to_string(format!("/proc/{}/maps", daemon.pid())).unwrap();
    assert!(maps.contains("libfaketime"), "the daemon's clock is not under the test's control");

    let asked = upstream.count(CACHED);
    for offset in ["+400d", "-400d"] {
        daemon.write("offset", offset);
        assert_serves(&daemon);
        assert!((200..=300).contains(&daemon.lookup(CACHED).ttl()));
        assert!(daemon.status()["uptime_seconds"].as_u64().unwrap() < 100);
        assert_idle(&daemon);
    }
    assert!(upstream.count(CACHED) <= asked + 1, "the entry was lost");
}

#[test]
fn a_pause_longer_than_every_timeout_is_survived() {
    let (upstream, gate) = Upstream::gated(ANSWER);
    let directives = format!("cache\nforward . {upstream} {{\nread_timeout 500ms\n}}");
    let daemon = Daemon::block(&directives).start();
    let pending = daemon.udp().send(&query("held.test", A));
    upstream.wait_for_query("held.test");

    daemon.signal(Signal::STOP);
    gate.open();
    let queued = daemon.udp().send(&query("queued.test", A));
    sleep(Duration::from_millis(1200));
    daemon.signal(Signal::CONT);

    assert_eq!(pending.receive().ips(), [ANSWER]);
    assert_eq!(queued.receive().ips(), [ANSWER]);
    assert_eq!(daemon.upstream_row(".", &upstream)["state"], "healthy");
}
