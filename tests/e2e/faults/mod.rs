//! Floods, hostile clients and a failing host. None may spin, leak or stop UDP service.

mod churn;
mod connection_memory;
mod connections;
mod floods;
mod host;
mod limits;

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::*;

const ANSWER: &str = "192.0.2.1";
const OTHER_ANSWER: &str = "192.0.2.2";

/// The source address of the misbehaving client.
const NOISY: &str = "127.0.0.66";
/// A name that is in the cache of every daemon here.
const CACHED: &str = "cached.test";

/// Starts a daemon with a cache and these further directives, as changed by `adjust`.
fn start(
    directives: &str,
    adjust: impl FnOnce(DaemonBuilder) -> DaemonBuilder,
) -> (Daemon, Upstream) {
    let upstream = Upstream::answering(ANSWER);
    let daemon =
        adjust(Daemon::block(&format!("cache\nforward . {upstream}\n{directives}"))).start();
    assert_eq!(daemon.lookup(CACHED).ips(), [ANSWER]);
    (daemon, upstream)
}

/// Checks that hits and misses are answered at the first try, over UDP and TCP.
#[track_caller]
fn assert_serves(daemon: &Daemon) {
    for client in [daemon.udp(), daemon.tcp()] {
        for name in [CACHED, &fresh_name("test")] {
            assert_eq!(client.lookup(name).ips(), [ANSWER], "{name} from {client:?}");
        }
    }
}

/// Waits until the daemon has about as few descriptors open as it once had.
#[track_caller]
fn assert_no_leak(daemon: &Daemon, before: usize) {
    eventually("descriptors to be closed", || daemon.descriptors() <= before + 8);
}

/// Waits for 400 ms in which the daemon uses almost no CPU, which a busy loop would prevent.
#[track_caller]
fn assert_idle(daemon: &Daemon) {
    let ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        user_and_system.map(|field| field.parse::<u64>().unwrap()).sum()
    };
    eventually("the daemon to be idle", || {
        let before = ticks();
        sleep(Duration::from_millis(400));
        ticks() - before <= 2
    });
}
