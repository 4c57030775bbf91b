//! Upstreams and configurations that keep changing, and one that is very large.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[test]
fn an_upstream_may_die_and_return_again_and_again() {
    let (daemon, mut upstream) = start("", |launch| launch);
    assert_serves(&daemon);
    let before = descriptors(&daemon);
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
    assert_rests(&daemon);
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
        sleep(Duration::from_millis(1));
    }
    replies
}

/// Sets a flag when dropped, so that a failure in the test stops its load too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn a_thousand_reloads_and_override_edits_lose_no_query() {
    let (daemon, first) = start("", |launch| launch);
    let second = Upstream::answering(OTHER_ANSWER);
    let (before, stop) = (descriptors(&daemon), AtomicBool::new(false));

    std::thread::scope(|scope| {
        let (stop, raise) = (&stop, Raise(&stop));
        let clients = [daemon.udp(), daemon.udp(), daemon.tcp()];
        let load = clients.map(|client| scope.spawn(move || keep_asking(client, stop)));
        for round in 1..=1000 {
            let [stock, chosen] =
                if round % 2 == 0 { [&first, &second] } else { [&second, &first] };
            daemon.write_block(&format!("cache {}\nforward . {stock}", 100 + round / 3));
            let line = if round % 5 < 2 { format!("nameserver {chosen}") } else { String::new() };
            daemon.write("state/upstreams.conf", &line);
            daemon.signal(Signal::HUP);

            let start = Instant::now();
            while daemon.log_lines("Reloading complete").len() < round {
                assert!(start.elapsed() < PATIENCE, "reload {round} did not complete");
                sleep(Duration::from_millis(1));
            }
        }
        drop(raise);
        load.into_iter().for_each(|client| assert!(client.join().unwrap() > 100));
    });

    daemon.wait_for_answer("test", OTHER_ANSWER);
    drop((first, second));
    assert_no_leak(&daemon, before);
}

#[test]
fn ten_thousand_zones_load_from_a_corefile_and_from_the_override() {
    let [root, by_block, by_line] = ["192.0.2.0", ANSWER, OTHER_ANSWER].map(Upstream::answering);
    by_block.ignore(Some("unloop-"));
    by_line.ignore(Some("unloop-"));
    let block = |zone: &str, to: &Upstream| {
        format!("{zone}:@port {{\nbind 127.0.0.1\ncache\nforward . {to}\n}}\n")
    };
    let blocks: String = (0..10_000).map(|n| block(&format!("b{n}.test"), &by_block)).collect();
    let lines: String = (0..10_000).map(|n| format!("forward l{n}.test {by_line}\n")).collect();
    let daemon = Daemon::corefile(&(blocks + &block(".", &root))).override_file(&lines).start();

    for zone in [0, 5000, 9999] {
        assert_eq!(daemon.lookup(&format!("www.b{zone}.test")).ips(), [ANSWER]);
        assert_eq!(daemon.lookup(&format!("www.l{zone}.test")).ips(), [OTHER_ANSWER]);
    }
    assert_eq!(daemon.lookup("www.b10000.test").ips(), ["192.0.2.0"]);
    assert_eq!(daemon.status()["upstreams"].as_array().unwrap().len(), 20_001);
}
