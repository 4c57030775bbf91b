//! No copy outlives its entry.

use std::time::{Duration, Instant};

use super::*;

#[test]
#[ignore = "needs root, for network namespaces"]
fn ttls_count_down_and_the_copy_expires_without_the_daemon() {
    on_node(|| {
        const TTL: u32 = 8;
        let upstream = Upstream::new(|request| request.answer(ANSWER, TTL));
        let daemon = serve(&caching(&upstream)).start();
        wait_for_interfaces(&daemon, &["lo", "one"]);
        let before = Instant::now();
        lookup_from("one", "a.test");
        let after = Instant::now();
        from_kernel(&daemon, || lookup_from("one", "a.test"));
        daemon.signal(Signal::STOP);

        let client = port_53(NODE).timeout(Duration::from_millis(200));
        let mut last = 0;
        eventually("the copy to expire", || {
            let least_age = after.elapsed().as_secs();
            let Some(reply) = in_network("one", || client.try_ask(&query("a.test", A))) else {
                return true;
            };
            last = reply.ttl();
            let ages = least_age..=(before.elapsed() + Duration::from_millis(1)).as_secs();
            assert!(last > 0 && ages.contains(&u64::from(TTL - last)), "{last} at {ages:?}");
            false
        });
        assert!(last > 0 && before.elapsed().as_millis() + 1 >= u128::from(TTL) * 1000);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_flush_an_override_or_a_reload_has_removed_the_copy_when_it_returns() {
    on_node(|| {
        let [upstream, second, third] = [ANSWER, "192.0.2.3", "192.0.2.5"].map(Upstream::answering);
        let daemon = serve(&caching(&upstream)).start();
        let ask = || lookup_from("one", "a.test").ips();
        assert_eq!(from_kernel(&daemon, ask), [ANSWER]);

        upstream.script(|request| request.answer(OTHER_ANSWER, 300));
        daemon.run(&["cache", "flush", "a.test"]).success();
        assert_eq!(ask(), [OTHER_ANSWER]);
        assert_eq!(from_kernel(&daemon, ask), [OTHER_ANSWER]);

        daemon.edit_override(&format!("set {second}"));
        assert_eq!(ask(), ["192.0.2.3"]);
        assert_eq!(from_kernel(&daemon, ask), ["192.0.2.3"]);

        daemon.edit_override("set --host a.test 192.0.2.4");
        assert_eq!(from_sockets(&daemon, || assert_eq!(ask(), ["192.0.2.4"])), ());

        daemon.write("state/upstreams.conf", "");
        eventually("the Corefile's upstream", || ask() == [OTHER_ANSWER]);
        from_kernel(&daemon, ask);
        daemon.write("Corefile", &corefile(&caching(&third)));
        daemon.signal(Signal::USR1);
        daemon.wait_for_log("Reloading complete");
        assert_eq!(ask(), ["192.0.2.5"]);
        assert_eq!(from_kernel(&daemon, ask), ["192.0.2.5"]);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_backups_answer_stays_out_of_the_kernel() {
    on_node(|| {
        let (mut first, second) = (Upstream::answering(ANSWER), Upstream::answering(OTHER_ANSWER));
        first.stop();
        let forward = format!("forward . {first} {second} {{\npolicy sequential\n}}");
        let daemon = serve(&format!("cache\nkernel_cache\n{forward}")).start();
        wait_for_interfaces(&daemon, &["lo", "one"]);
        let ask = || lookup_from("one", "a.test").ips();
        assert_eq!(from_sockets(&daemon, ask), [OTHER_ANSWER]);
        first.resume();
        assert_eq!(from_kernel(&daemon, ask), [ANSWER]);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn hits_in_the_kernel_cause_a_prefetch_whose_answer_replaces_the_copy() {
    on_node(|| {
        let upstream = Upstream::new(|request| request.answer(ANSWER, 15));
        let cache = "cache {\nprefetch 5 1m 70%\n}\nkernel_cache";
        let daemon = serve(&format!("{cache}\nforward . {upstream}")).start();
        from_kernel(&daemon, || lookup_from("one", "a.test"));
        upstream.script(|request| request.answer(OTHER_ANSWER, 300));
        let misses = || daemon.status()["cache"]["misses"].take();
        let before = misses();
        eventually("the new answer", || lookup_from("one", "a.test").ips() == [OTHER_ANSWER]);
        assert_eq!(misses(), before);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn hits_in_the_kernel_save_an_entry_from_eviction_and_the_evicted_lose_their_copies() {
    on_node(|| {
        let upstream = Upstream::answering(ANSWER);
        let cache = "cache {\nsuccess 1024\n}\nkernel_cache";
        let daemon = serve(&format!("{cache}\nforward . {upstream}")).start();
        for name in ["popular.test", "forgotten.test"] {
            from_kernel(&daemon, || lookup_from("one", name));
        }
        let asked = upstream.count("popular.test");
        let mut rounds = 0;
        while figures(&daemon)["entries"] == 2 {
            for _ in 0..200 {
                port_53(NODE).lookup("popular.test");
                port_53(NODE).lookup(&fresh_name("test"));
            }
            rounds += 1;
            assert!(rounds < 200, "the other entry was never evicted");
        }
        assert_eq!(counting(&daemon, || lookup_from("one", "popular.test")).1, 1);
        assert_eq!(upstream.count("popular.test"), asked);
    });
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_map_is_bounded_and_a_full_one_takes_new_entries() {
    on_node(|| {
        let template = "template IN A {\nanswer \"{{ .Name }} 300 IN A 192.0.2.1\"\n}";
        let daemon =
            serve(&format!("cache {{\nsuccess 50000\n}}\nkernel_cache\n{template}")).start();
        let connection = port_53(NODE).connect();
        let ask = |number| connection.ask(&query(&format!("{number}.test"), A));
        from_kernel(&daemon, || ask(0));
        let mut most = 0;
        for first in (0..20_000).step_by(500) {
            for _ in 0..2 {
                (first..first + 500).for_each(|number| _ = ask(number));
                most = most.max(figures(&daemon)["entries"].as_u64().unwrap());
            }
        }
        assert!((14_000..=16_384).contains(&most), "{most}");
        from_kernel(&daemon, || ask(20_000));
    });
}
