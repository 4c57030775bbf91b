//! Upstreams and configurations that keep changing, and one that is very large.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[test]
fn an_upstream_may_die_and_return_again_and_again() {
    let (daemon, mut upstream) = start("", |builder| builder);
    assert_serves(&daemon);
    let before = daemon.descriptors();
    for _ in 0..5 {
        upstream.stop();
        for client in [daemon.udp(), daemon.tcp()] {
            assert_eq!(client.lookup(CACHED).ips(), [ANSWER]);
            assert_eq!(client.lookup(&fresh_name("test")).response_code, ServFail);
        }
        upstream.resume();
        assert_serves(&daemon);
    }
    upstream.stop();
    daemon.lookup("last.test");
    assert_no_leak(&daemon, before);
    assert_idle(&daemon);
}

/// Asks for hits and misses on one socket until told to stop. Gives the number of replies.
fn keep_asking(client: Client, stop: &AtomicBool) -> usize {
    let (connection, mut replies) = (client.connect(), 0);
    while !stop.load(Ordering::SeqCst) {
        for name in [CACHED, &fresh_name("test")] {
            let reply = connection.ask(&query(name, A));
            assert!(reply.ips() == [ANSWER] || reply.ips() == [OTHER_ANSWER], "{reply}");
            replies += 1;
        }
        sleep(Duration::from_millis(4));
    }
    replies
}

/// Sets a flag when dropped, so that a failure in the test stops its load too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn a_thousand_reloads_and_override_edits_lose_no_query() {
    let (daemon, first) = start("", |builder| builder);
    let second = Upstream::answering(OTHER_ANSWER);
    let (before, stop) = (daemon.descriptors(), AtomicBool::new(false));

    std::thread::scope(|scope| {
        let (stop, stop_guard) = (&stop, SetOnDrop(&stop));
        let clients = [daemon.udp(), daemon.udp(), daemon.tcp()];
        let load = clients.map(|client| scope.spawn(move || keep_asking(client, stop)));
        for round in 1..=1000 {
            let [stock, chosen] =
                if round % 2 == 0 { [&first, &second] } else { [&second, &first] };
            daemon.write_block(&format!("cache {}\nforward . {stock}", 100 + round / 3));
            let line = if round % 5 < 2 { format!("nameserver {chosen}") } else { String::new() };
            let version = format!("10.0.{}.{}", round / 256, round % 256);
            daemon.write("state/upstreams.conf", &format!("{line}\nhost {version} version\n"));
            daemon.signal(Signal::HUP);

            let start = Instant::now();
            while daemon.log_lines("Reloading complete").len() < round {
                assert!(start.elapsed() < TIMEOUT, "reload {round} did not complete");
                sleep(Duration::from_millis(4));
            }
            assert_eq!(daemon.lookup("version").ips(), [version]);
        }
        drop(stop_guard);
        load.into_iter().for_each(|client| assert!(client.join().unwrap() > 100));
    });

    daemon.wait_for_answer("test", OTHER_ANSWER);
    drop((first, second));
    assert_no_leak(&daemon, before);
}

const ZONES: usize = 10_000;

/// Starts a daemon that `configure` has told to send each `zN.test` to the upstream given, and the
/// rest to the other.
fn assert_many_zones_load(configure: impl FnOnce(&Upstream, &Upstream) -> DaemonBuilder) {
    let [zones, rest] = [ANSWER, OTHER_ANSWER].map(Upstream::answering);
    zones.ignore(Some("unloop-"));
    let (daemon, start) = (configure(&zones, &rest).spawn(), Instant::now());
    // An unoptimised build needs seconds of processor time, which a busy machine is slow to give.
    while daemon.is_running() && daemon.log_lines(" on 127.0.0.1").is_empty() {
        assert!(start.elapsed() < 10 * TIMEOUT, "it did not start");
        sleep(Duration::from_millis(50));
    }
    daemon.wait_until_serving();
    for zone in [0, ZONES / 2, ZONES - 1] {
        assert_eq!(daemon.lookup(&format!("www.z{zone}.test")).ips(), [ANSWER]);
    }
    assert_eq!(daemon.lookup(&format!("www.z{ZONES}.test")).ips(), [OTHER_ANSWER]);
    assert_eq!(daemon.status()["upstreams"].as_array().unwrap().len(), ZONES + 1);
}

fn for_each_zone(text: impl Fn(String) -> String) -> String {
    (0..ZONES).map(|zone| text(format!("z{zone}.test"))).collect()
}

fn block(keys: &str, to: &Upstream) -> String {
    format!("{keys} {{\nbind 127.0.0.1\ncache\nforward . {to}\n}}\n")
}

#[test]
fn ten_thousand_blocks_load() {
    assert_many_zones_load(|zones, rest| {
        let blocks = for_each_zone(|zone| block(&format!("{zone}:@port"), zones));
        Daemon::corefile(&(blocks + &block(".:@port", rest)))
    });
}

#[test]
fn ten_thousand_keys_of_one_block_load() {
    assert_many_zones_load(|zones, rest| {
        let keys = for_each_zone(|zone| format!("{zone}:@port "));
        Daemon::corefile(&(block(&keys, zones) + &block(".:@port", rest)))
    });
}

#[test]
fn ten_thousand_override_zones_load() {
    assert_many_zones_load(|zones, rest| {
        let lines = for_each_zone(|zone| format!("forward {zone} {zones}\n"));
        Daemon::forwarding_to(rest).override_file(&lines)
    });
}
