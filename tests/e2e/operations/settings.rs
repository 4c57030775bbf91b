//! The directives that only set something: root, cancel, timeouts, multisocket, bufsize, pprof.

use std::io::Read;

use super::{UDP, sockets};
use crate::support::*;

#[test]
fn bad_arguments_are_explained() {
    let cases = [
        ("root", "usage: root DIRECTORY"),
        ("cancel 0s", "would fail every query"),
        ("timeouts", "sets nothing"),
        ("timeouts {\nidle 500ms\n}", "not from 1s to 24h"),
        ("timeouts {\nmaxtcpqueries 0\n}", "-1 means no limit"),
        ("multisocket 0", "from 1 to 1024"),
        ("reload 1s", "at least 2s"),
        ("reload 10s 10ms", "0, or at least 1s"),
        ("bufsize 100", "from 512 to 4096"),
        ("debug on", "wrong number of arguments"),
        ("health 8080", "write :PORT"),
        ("health {\nlameduk 5s\n}", "did you mean `lameduck`?"),
        ("ready {\nmonitor always\n}", "until-ready, continuously"),
        ("prometheus {\npath /m\n}", "unknown option `path`"),
        ("log {\nclass failure\n}", "unknown class `failure`"),
        ("tls {\nacme a.test\n}", "`acme` is not supported"),
    ];
    for (directives, message) in cases {
        check_block(directives).expect_code(1).says(message);
    }
}

#[test]
fn what_has_no_effect_loads_with_a_warning() {
    let cases = [
        ("pprof :6053 {\nblock 1\n}", "`pprof` has no effect"),
        ("prometheus {\nruntime_metrics\n}", "`runtime_metrics` has no effect"),
        ("log \"{name}\"", "write `log . FORMAT`"),
        ("root absent", "`absent` is not a directory"),
    ];
    for (directives, message) in cases {
        check_block(directives).success().says(message);
    }
}

#[test]
fn root_is_the_base_of_relative_paths_wherever_it_stands() {
    let daemon = Daemon::block("hosts names\nroot data").file("data/names", "192.0.2.1 a.test");
    assert_eq!(daemon.start().lookup("a.test").ips(), ["192.0.2.1"]);
}

#[test]
fn cancel_ends_a_wait_that_would_be_longer() {
    let upstream = Upstream::silent();
    let forward = format!("forward . {upstream} {{\nread_timeout 1h\n}}");
    let daemon = Daemon::block(&format!("cancel 100ms\n{forward}")).start();
    let reply = daemon.udp().timeout(std::time::Duration::from_secs(4)).lookup("a.test");
    assert_eq!(reply.response_code, ServFail);
}

#[test]
fn timeouts_close_idle_and_spent_connections() {
    for limit in ["idle 1", "idle 1h\nmaxtcpqueries 1"] {
        let daemon = Daemon::block(&format!("timeouts {{\nread 1h\n{limit}\n}}\nwhoami")).start();
        let connection = daemon.tcp().connect();
        connection.ask(&query("a.test", A));
        // Shorter than the default idle timeout of 10 s, so that the default cannot pass the test.
        connection.stream().set_read_timeout(Some(std::time::Duration::from_secs(8))).unwrap();
        assert_eq!(connection.stream().read(&mut [0]).unwrap(), 0, "{limit}");
    }
}

#[test]
fn multisocket_sets_the_number_of_udp_sockets() {
    for count in [1, 5] {
        let daemon = Daemon::block(&format!("multisocket {count}\nwhoami")).start();
        assert_eq!(sockets(UDP, daemon.address.port()).len(), count);
        (0..20).for_each(|_| assert_eq!(daemon.lookup("a.test").response_code, NoError));
    }
}

#[test]
fn bufsize_lowers_the_size_for_upstream_and_client_but_never_raises_it() {
    let upstream = Upstream::new(|request| request.answer_many(60));
    let daemon = Daemon::block(&format!("bufsize 700\nforward . {upstream}")).start();
    for (name, asked, limit) in [("large.test", 4096, 700), ("small.test", 600, 600)] {
        let reply = daemon.udp().ask_bytes(&query(name, A).with_edns(asked).bytes()).unwrap();
        assert!((limit - 16..=limit).contains(&reply.len()), "{} bytes", reply.len());
        assert!(Message::from_vec(&reply).unwrap().truncation);
        assert!(upstream.queries_for(name)[0].message.max_payload() <= 700);
    }
}
