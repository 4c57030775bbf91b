//! HTTP clients that are idle or slow or never read, and descriptors running out.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::{ESTABLISHED, scrape, sockets, status_of};
use crate::support::*;

const MAX_CONNECTIONS: usize = 32;

fn start() -> (Daemon, SocketAddr) {
    let http = free_address();
    (Daemon::block(&format!("health {http}\nprometheus {http}\nwhoami")).start(), http)
}

/// Whether the other end has closed. It discards what has arrived.
fn is_closed(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    !stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn idle_connections_are_capped_and_cannot_fail_a_probe() {
    let (daemon, http) = start();
    let oldest = Client::tcp(http).source("127.0.0.2").connect();
    let idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(http).unwrap()));
    assert_eq!(status_of(http, "/health"), Some(200));
    assert!(idle.iter().filter(|stream| !is_closed(stream)).count() <= MAX_CONNECTIONS);
    assert_eq!(daemon.lookup("a.test").response_code, NoError);

    // The oldest connection of all was spared, because its client has no others.
    oldest.stream().write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(oldest.stream()).unwrap().ends_with("OK"));
}

#[test]
fn a_request_that_is_endless_or_not_http_is_refused() {
    let (_daemon, http) = start();
    let endless = format!("GET /health HTTP/1.1\r\nX: {}", "x".repeat(20_000));
    for (request, status) in [(endless.as_str(), "431"), ("\0\0\r\n\r\n", "400")] {
        let mut stream = TcpStream::connect(http).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert!(start.ends_with(status.as_bytes()), "{}", start.escape_ascii());
    }
}

#[test]
fn idle_slow_and_never_reading_clients_are_cut_off() {
    // With this many zones, the page is larger than the sockets' buffers can grow.
    let (http, label) = (free_address(), "x".repeat(60));
    let keys = Vec::from_iter((0..4000).map(|n| format!("{n}.{label}.{label}.{label}:@port")));
    let directives = format!("bind 127.0.0.1\nprometheus {http}\nerrors\nlog\nany\nlocal\nwhoami");
    let _daemon = Daemon::corefile(&format!("{} {{\n{directives}\n}}", keys.join(" "))).start();

    let never_reading = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    never_reading.set_recv_buffer_size(1024).unwrap();
    never_reading.connect(&http.into()).unwrap();
    (&never_reading).write_all(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    let [idle, mut slow] = [(); 2].map(|()| TcpStream::connect(http).unwrap());
    slow.write_all(b"GET /metrics HTTP/1.1\r\nX: ").unwrap();
    let whole = scrape(http).body.len();

    eventually("the idle and the slow client to be cut off", || {
        let _ = slow.write_all(b"x");
        is_closed(&idle) && is_closed(&slow)
    });
    eventually("the never-reading client to be cut off", || {
        sockets(ESTABLISHED, http.port()).is_empty()
    });
    never_reading.set_recv_buffer_size(1 << 20).unwrap();
    let mut received = Vec::new();
    let _ = (&never_reading).read_to_end(&mut received);
    assert!(received.len() < whole, "the whole page fitted into the buffers");
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_lasts() {
    let (daemon, http) = start();
    let cpu_before = scrape(http).metric("process_cpu_seconds_total", &[]).unwrap();

    let usual = daemon.limit_descriptors(Some(3));
    let mut waiting = TcpStream::connect(http).unwrap();
    waiting.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    daemon.wait_for_log("[WARNING] plugin/health: cannot accept a connection: Too many open files");
    throughout(Duration::from_secs(2), || {
        assert_eq!(daemon.lookup("a.test").response_code, NoError);
    });
    daemon.limit_descriptors(usual);

    assert!(std::io::read_to_string(waiting).unwrap().ends_with("OK"));
    assert_eq!(daemon.log_lines("plugin/health: cannot accept").len(), 1);
    let cpu = scrape(http).metric("process_cpu_seconds_total", &[]).unwrap() - cpu_before;
    assert!(cpu < 0.5, "{cpu} s of CPU in 2 s of waiting");
}
