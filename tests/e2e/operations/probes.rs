//! `/health`, `/ready` and the lameduck period.

use std::net::{SocketAddr, TcpListener};

use super::{reload, status_of};
use crate::support::*;

struct DaemonWithProbes {
    daemon: Daemon,
    health: SocketAddr,
    ready: SocketAddr,
}

fn with_lameduck(period: &str) -> DaemonWithProbes {
    let (health, ready) = (free_address(), free_address());
    let block = format!("health {health} {{\nlameduck {period}\n}}\nready {ready}\nwhoami");
    DaemonWithProbes { daemon: Daemon::block(&block).start(), health, ready }
}

impl DaemonWithProbes {
    fn begin_shutdown(&self, signal: Signal) {
        self.daemon.signal(signal);
        eventually("/ready to fail", || status_of(self.ready, "/ready") == Some(503));
    }
}

#[test]
fn each_address_serves_only_its_own_path() {
    let DaemonWithProbes { daemon: _daemon, health, ready } = with_lameduck("0s");
    for (address, path) in [(health, "/health"), (ready, "/ready?verbose")] {
        let response = http_get(address, path).unwrap();
        assert_eq!((response.status, response.body.as_str()), (200, "OK"));
    }
    for (address, path) in [(health, "/ready"), (health, "/metrics"), (ready, "/health")] {
        assert_eq!(status_of(address, path), Some(404));
    }
}

#[test]
fn blocks_and_directives_may_share_an_address() {
    let shared = free_address();
    let block = format!("bind 127.0.0.1\nhealth {shared}\nready {shared}\nprometheus {shared}");
    let _daemon =
        Daemon::corefile(&format!("a:@port {{\n{block}\n}}\nb:@port {{\n{block}\n}}")).start();
    for path in ["/health", "/ready", "/metrics"] {
        assert_eq!(status_of(shared, path), Some(200));
    }
}

#[test]
fn probes_pass_while_every_upstream_is_down() {
    let (probes, dead) = (free_address(), free_address());
    let daemon =
        Daemon::block(&format!("health {probes}\nready {probes}\nforward . {dead}")).start();
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);
    daemon.wait_for_state(".", dead, "down");
    assert_eq!([status_of(probes, "/health"), status_of(probes, "/ready")], [Some(200); 2]);
}

#[test]
fn a_bare_port_serves_every_address() {
    let port = free_port();
    let _daemon = Daemon::block(&format!("health :{port}")).start();
    assert_eq!(status_of(([127, 0, 0, 9], port).into(), "/health"), Some(200));
}

#[test]
fn a_second_instance_may_bind_the_same_port() {
    let health = free_address();
    let [old, _new] = [(); 2].map(|()| Daemon::block(&format!("health {health}")).start());
    drop(old);
    assert_eq!(status_of(health, "/health"), Some(200));
}

#[test]
fn a_taken_port_is_named_with_the_fix() {
    let address = free_address();
    let _owner = TcpListener::bind(address).unwrap();
    Daemon::block(&format!("ready {address}"))
        .finish()
        .expect_code(1)
        .says(&format!("plugin/ready: cannot listen on {address}"))
        .says("give `ready` another port");
}

#[test]
fn the_lameduck_fails_ready_but_serves_dns_and_health() {
    let probed = with_lameduck("1h");
    reload(&probed.daemon);
    probed.begin_shutdown(Signal::TERM);
    assert_eq!(status_of(probed.health, "/health"), Some(200));
    for client in [probed.daemon.udp(), probed.daemon.tcp()] {
        assert_eq!(client.lookup("a.test").response_code, NoError);
    }
}

#[test]
fn the_process_ends_after_the_lameduck() {
    let DaemonWithProbes { daemon, .. } = with_lameduck("500ms");
    let start = std::time::Instant::now();
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
    assert!(start.elapsed().as_millis() >= 500);
}

#[test]
fn quit_or_a_second_interrupt_cuts_the_lameduck_short() {
    for (first, second, code) in [(Signal::TERM, Signal::QUIT, 0), (Signal::INT, Signal::INT, 2)] {
        let probed = with_lameduck("1h");
        probed.begin_shutdown(first);
        probed.daemon.signal(second);
        assert_eq!(probed.daemon.wait_for_exit().code(), Some(code), "{second:?}");
    }
}
