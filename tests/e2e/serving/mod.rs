//! Serving: listeners, block selection, replies, TCP, start and exit, `check` and `status`.

mod blocks;
mod check;
mod clients;
mod defaults;
mod malformed;
mod process;
mod replies;
mod sockets;
mod status;
mod tcp;

use crate::support::*;

const ANSWER: &str = "192.0.2.1";
const OTHER_ANSWER: &str = "192.0.2.2";

/// A daemon with a cache, and its upstream.
fn caching_daemon() -> (Daemon, Upstream) {
    let upstream = Upstream::answering(ANSWER);
    (Daemon::block(&format!("cache\nforward . {upstream}")).start(), upstream)
}
