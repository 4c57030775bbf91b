//! Stale answers across a restart or a reboot.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use ring::digest::{SHA256, digest};

use super::*;

const FILE: &str = "state/cache";
const STALE: &str = "cache {\nserve_stale 1h\n}";

/// A daemon that has cached `a.test` and stopped, and whose upstream now refuses everything.
fn stopped(cache: &str, arguments: &[&str]) -> (Daemon, Upstream) {
    let upstream = Upstream::answering(FIRST);
    let daemon = Daemon::block(&format!("{cache}\nforward . {upstream}")).args(arguments).start();
    assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
    terminate(&daemon);
    upstream.script(|request| request.reply(Refused));
    (daemon, upstream)
}

#[track_caller]
fn restart_and_restore(daemon: &mut Daemon) {
    daemon.restart();
    daemon.wait_for_log("restored");
}

/// Restarts, and checks that nothing comes back.
#[track_caller]
fn restart_empty(daemon: &mut Daemon) {
    daemon.restart();
    // A flush waits its turn after the restore.
    daemon.run(&["cache", "flush", "other.test"]).success();
    assert_eq!(cached_names(daemon), [""; 0]);
    assert_eq!(daemon.lookup("a.test").ips(), [""; 0]);
}

/// Makes the file one from an earlier boot, saved so many seconds from now.
fn date_from_another_boot(daemon: &Daemon, seconds: i64) {
    let mut file = fs::read(daemon.sandbox().path(FILE)).unwrap();
    let date = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + seconds * 1000;
    let stamp = [&[7; 16][..], &0_u64.to_be_bytes(), &date.to_be_bytes()].concat();
    file[18..26].copy_from_slice(&digest(&SHA256, &stamp).as_ref()[..8]);
    file[26..58].copy_from_slice(&stamp);
    daemon.sandbox().write(FILE, file);
}

#[test]
fn saved_answers_are_served_only_while_upstreams_fail() {
    let modes = ["", "1h verify 1ms 30 30s", "1h\nserve_stale_policy prefer_positive"];
    for mode in modes {
        let (mut daemon, upstream) = stopped(&format!("cache {{\nserve_stale {mode}\n}}"), &[]);
        let mode = daemon.sandbox().path(FILE).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        restart_and_restore(&mut daemon);
        assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
        assert_eq!(daemon.status()["cache"]["served_stale"].as_u64().map(|n| n > 0), Some(true));

        // They outlive a second restart, after the file has been written again.
        daemon.run(&["cache", "flush", "other.test"]).success();
        terminate(&daemon);
        restart_and_restore(&mut daemon);
        upstream.script(|request| {
            sleep(Duration::from_millis(30));
            request.deny(NXDomain, 300)
        });
        assert_eq!(daemon.lookup("a.test").response_code, NXDomain);
    }
}

#[test]
fn a_silent_upstream_is_a_failure_too() {
    let (mut daemon, upstream) = stopped(STALE, &[]);
    upstream.script(|_| Reply::Silence);
    restart_and_restore(&mut daemon);
    assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
}

#[test]
fn there_is_no_file_without_serve_stale_or_with_the_flag() {
    for (cache, arguments) in [("cache", &[][..]), (STALE, &["--no-cache-file"])] {
        let (daemon, _upstream) = stopped(cache, arguments);
        assert!(!daemon.sandbox().path(FILE).exists());
    }
}

#[test]
fn the_flag_also_keeps_a_file_from_being_read() {
    let (first, upstream) = stopped(STALE, &[]);
    let sandbox = Sandbox::new();
    sandbox.write(FILE, fs::read(first.sandbox().path(FILE)).unwrap());
    let builder = Daemon::block(&format!("{STALE}\nforward . {upstream}")).sandbox(sandbox);
    let daemon = builder.args(&["--no-cache-file"]).start();
    throughout(Duration::from_millis(300), || assert_eq!(cached_names(&daemon), [""; 0]));
}

#[test]
fn an_unchanged_cache_is_not_written_again() {
    let (mut daemon, _upstream) = stopped(STALE, &[]);
    let before = fs::read(daemon.sandbox().path(FILE)).unwrap();
    restart_and_restore(&mut daemon);
    daemon.lookup("a.test");
    terminate(&daemon);
    assert_eq!(fs::read(daemon.sandbox().path(FILE)).unwrap(), before);
}

#[test]
fn only_names_with_the_same_zone_and_upstreams_come_back() {
    let upstream = Upstream::new(reply_by_name);
    let other = Upstream::replying(Refused);
    let mut daemon = Daemon::block(&format!("{STALE}\nforward . {upstream}")).start();
    ["a.test", "a.corp.test", "alias.test"].iter().for_each(|name| drop(daemon.lookup(name)));
    terminate(&daemon);
    upstream.script(|request| request.reply(Refused));

    // The alias leads to target.test. An edit that changes no answer loses nothing.
    let lines = format!("forward corp.test {other}\nhost 192.0.2.9 target.test\n");
    daemon.write("state/upstreams.conf", &lines);
    daemon.write_block(&format!("errors\n{STALE}\nforward . {upstream}"));
    restart_and_restore(&mut daemon);
    assert_eq!(cached_names(&daemon), ["a.test."]);

    let file = fs::read(daemon.sandbox().path(FILE)).unwrap();
    for corefile in [
        format!(".:@port {{\nbind 127.0.0.1\n{STALE}\nforward . {other}\n}}"),
        format!("test:@port {{\nbind 127.0.0.1\n{STALE}\nforward . {upstream}\n}}"),
        format!(".:@port {{\nbind 127.0.0.1\ncache\nforward . {upstream}\n}}"),
    ] {
        daemon.kill();
        daemon.sandbox().write(FILE, &file);
        daemon.write("Corefile", &corefile);
        restart_empty(&mut daemon);
    }
}

#[test]
fn they_come_back_when_a_resolv_conf_gets_its_servers_after_the_start() {
    let upstream = Upstream::answering(FIRST);
    let servers = format!("nameserver {upstream}\n");
    let builder = Daemon::block(&format!("{STALE}\nforward . ./dhcp.conf"));
    let mut daemon = builder.file("dhcp.conf", &servers).start();
    daemon.lookup("a.test");
    terminate(&daemon);
    upstream.script(|request| request.reply(Refused));

    daemon.write("dhcp.conf", "");
    daemon.restart();
    daemon.write("dhcp.conf", &servers);
    eventually("the saved answer", || daemon.lookup("a.test").ips() == [FIRST]);
}

#[test]
fn time_while_stopped_counts_towards_the_window() {
    let (mut daemon, _upstream) = stopped("cache 1 {\nserve_stale 1s\n}", &[]);
    sleep(Duration::from_millis(2100));
    restart_empty(&mut daemon);

    let (mut daemon, _upstream) = stopped("cache {\nserve_stale 2400h\n}", &[]);
    date_from_another_boot(&daemon, -99 * 86_400);
    restart_and_restore(&mut daemon);
    date_from_another_boot(&daemon, -101 * 86_400);
    restart_empty(&mut daemon);
}

#[test]
fn a_file_from_the_future_waits_until_the_date_has_caught_up() {
    let (mut daemon, _upstream) = stopped("cache {\nserve_stale 8000h\n}", &[]);
    date_from_another_boot(&daemon, 4);
    daemon.restart();
    daemon.wait_for_log("until the clock is set");
    daemon.wait_for_log("restored");
    assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);

    date_from_another_boot(&daemon, 86_400);
    restart_empty(&mut daemon);
}

#[test]
#[ignore = "needs libfaketime"]
fn within_a_boot_the_date_may_go_back_and_a_step_forward_ages_restored_answers() {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let upstream = Upstream::answering(FIRST);
    let mut daemon = Daemon::block(&format!("{STALE}\nforward . {upstream}"))
        .file("offset", "+0")
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", "offset")
        .env("FAKETIME_NO_CACHE", 1)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", 1)
        .start();
    daemon.lookup("a.test");
    terminate(&daemon);

    daemon.write("offset", "-400d");
    restart_and_restore(&mut daemon);
    daemon.lookup("new.test");
    assert_eq!(cached_names(&daemon), ["a.test.", "new.test."]);
    daemon.write("offset", "-399d");
    eventually("the restored answer to go", || cached_names(&daemon) == ["new.test."]);
}

#[test]
fn a_damaged_file_is_a_warning() {
    let (mut daemon, upstream) = stopped(STALE, &[]);
    upstream.script(|request| request.answer(SECOND, 300));
    let good = fs::read(daemon.sandbox().path(FILE)).unwrap();
    let changed = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
    for (contents, cause) in [
        (Vec::new(), "cut short"),
        (good[..good.len() - 20].to_vec(), "cut short"),
        (changed(0), "not a cache"),
        (changed(13), "version 254"),
        (changed(good.len() - 14), "damaged"),
        (vec![0; 17 << 20], "over the limit"),
    ] {
        daemon.sandbox().write(FILE, contents);
        daemon.restart();
        assert!(daemon.wait_for_log(cause).contains("WARNING"));
        assert_eq!(cached_names(&daemon), [""; 0]);
        assert_eq!(daemon.lookup("a.test").ips(), [SECOND]);
    }
    terminate(&daemon);
    restart_and_restore(&mut daemon);
}

#[test]
fn a_flush_covers_the_file_with_or_without_a_daemon() {
    let (mut daemon, upstream) = stopped(STALE, &[]);
    restart_and_restore(&mut daemon);
    upstream.script(|request| request.answer(FIRST, 300));
    daemon.lookup("kept.test");
    daemon.run(&["cache", "flush", "a.test"]).success();
    restart_and_restore(&mut daemon);
    assert_eq!(cached_names(&daemon), ["kept.test."]);

    daemon.kill();
    daemon.run(&["cache", "flush", "a.test"]).success().says("whole saved cache");
    assert!(!daemon.sandbox().path(FILE).exists());
}

#[test]
#[ignore = "takes a minute"]
fn a_running_daemon_saves_by_itself() {
    let upstream = Upstream::answering(FIRST);
    let mut daemon = Daemon::block(&format!("{STALE}\nforward . {upstream}")).start();
    daemon.lookup("a.test");
    sleep(Duration::from_secs(55));
    eventually("the file", || daemon.sandbox().path(FILE).exists());
    restart_and_restore(&mut daemon);
}
