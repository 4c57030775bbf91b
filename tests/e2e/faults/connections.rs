//! TCP clients that are idle or slow, never read, or open many connections.

use std::io::{ErrorKind, Write};

use super::*;

const SHORT_TIMEOUTS: &str = "timeouts {\nread 1s\nwrite 1s\nidle 1s\n}";

#[test]
fn idle_and_stalled_clients_are_closed() {
    let (daemon, _upstream) = start(SHORT_TIMEOUTS, |builder| builder);
    let before = daemon.descriptors();
    let connect = || daemon.tcp().source(NOISY).connect();
    let clients: Vec<_> = (0..10).map(|_| [connect(), connect(), connect()]).collect();
    for [_silent, stalled, idle] in &clients {
        stalled.stream().write_all(&[0xff, 0xff, 0]).unwrap();
        idle.ask(&query(CACHED, A));
    }
    assert_serves(&daemon);
    clients.iter().flatten().for_each(Connection::expect_end);
    assert_no_leak(&daemon, before);
}

#[test]
fn a_trickle_of_bytes_does_not_keep_a_connection_open() {
    let (daemon, _upstream) = start(SHORT_TIMEOUTS, |builder| builder);
    let (new, established) = (daemon.tcp().connect(), daemon.tcp().connect());
    established.ask(&query(CACHED, A));
    eventually("both to be closed", || {
        [&new, &established].map(|client| client.stream().write_all(&[0xff]).is_err()) == [true; 2]
    });
}

#[test]
fn a_client_that_never_reads_is_closed() {
    let (daemon, upstream) = start(SHORT_TIMEOUTS, |builder| builder);
    upstream.script(|request| match request.name().as_str() {
        "large.test" => request.answer_of_size(30_000),
        _ => request.answer(ANSWER, 300),
    });
    let large = query("large.test", RecordType::NULL);
    daemon.tcp().ask(&large);
    let never_reading = daemon.tcp().source(NOISY).timeout(Duration::from_millis(200)).connect();
    let packet = large.bytes();
    (0..1000).map_while(|_| never_reading.send_bytes(&packet).ok()).for_each(drop);

    eventually("the connection to be closed", || {
        assert_serves(&daemon);
        let outcome = never_reading.send_bytes(&packet).map_err(|error| error.kind());
        matches!(outcome, Err(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe))
    });
    assert_idle(&daemon);
}

#[test]
fn clients_that_vanish_with_queries_pending_leave_nothing_behind() {
    let (daemon, upstream) = start("", |builder| builder);
    let before = daemon.descriptors();
    for _ in 0..100 {
        let client = daemon.tcp().source(NOISY).send(&query(&fresh_name("test"), A));
        socket2::SockRef::from(client.stream()).set_linger(Some(Duration::ZERO)).unwrap();
    }
    assert_serves(&daemon);
    drop(upstream);
    assert_no_leak(&daemon, before);
    assert_idle(&daemon);
}

#[test]
fn one_source_cannot_take_every_connection() {
    let long_timeouts = "timeouts {\nread 1m\nidle 1m\n}";
    let (daemon, _upstream) =
        start(long_timeouts, |builder| builder.under(&["prlimit", "--nofile=200"]));
    let earlier = daemon.tcp().connect();
    earlier.ask(&query(CACHED, A));

    let noisy = daemon.tcp().source(NOISY);
    let connections: Vec<_> = (0..400).filter_map(|_| noisy.try_connect().ok()).collect();
    assert!(connections.len() > 200);
    assert_serves(&daemon);
    assert_eq!(earlier.ask(&query(CACHED, A)).ips(), [ANSWER]);
    assert_idle(&daemon);
}
