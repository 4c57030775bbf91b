//! Forwarding loops of every shape, and things that only look like one.

mod causes;
mod dnat;
mod false_positives;
mod last_resort;
pub mod network;
mod peers;
mod probes;
mod scope;
mod views;

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

/// The first upstream's answer when it does not forward back.
const STUB_ANSWER: &str = "192.0.2.1";
/// The answer of the second upstream, which never loops.
const WORKING_ANSWER: &str = "192.0.2.2";

/// Where stubs listen and ask from, so that they can be told from the tests' own clients.
const STUB_HOST: &str = "127.0.0.2";
/// More packets than this through a loop mean that it was not cut.
const LOOPED_PACKETS: usize = 100;
/// Longer than it takes to end a verdict, so that a test sees one that ends wrongly.
const HEALING_TIME: Duration = Duration::from_millis(4500);

const LOOP_FOUND: &str = "[WARNING] plugin/loop:";
const LOOP_ENDED: &str = "[INFO] plugin/loop:";

/// A script that asks `target` whatever `loops` picks, as a stub resolver would: under a new ID,
/// in lower case and without EDNS. It answers the rest itself.
fn forwarding_back(
    target: Client,
    loops: impl Fn(&Request) -> bool + Send + Sync + 'static,
) -> impl Fn(&Request) -> Option<Message> + Send + Sync + 'static {
    let forwarded_back = AtomicUsize::new(0);
    move |request| {
        if !loops(request) {
            return Some(request.answer(STUB_ANSWER, 300));
        }
        // Bounds the traffic if the daemon fails to cut the loop.
        if forwarded_back.fetch_add(1, Ordering::SeqCst) > 20 * LOOPED_PACKETS {
            return None;
        }
        let theirs = target.try_ask(&query(&request.name(), request.kind()))?;
        let mut reply = request.reply(theirs.response_code);
        (reply.answers, reply.authorities) = (theirs.answers, theirs.authorities);
        Some(reply)
    }
}

fn in_order(upstreams: &[&dyn Display]) -> String {
    let upstreams: Vec<_> = upstreams.iter().map(ToString::to_string).collect();
    format!("forward . {} {{\npolicy sequential\n}}", upstreams.join(" "))
}

/// A stub that forwards back to `daemon` what `loops` picks.
fn stub(daemon: SocketAddr, loops: fn(&Request) -> bool) -> Upstream {
    let address = SocketAddr::new(STUB_HOST.parse().unwrap(), free_port());
    Upstream::at(address, forwarding_back(Client::udp(daemon).source(STUB_HOST), loops))
}

/// A daemon whose first upstream is a stub, and whose second works.
struct Fixture {
    daemon: Daemon,
    stub: Upstream,
    working: Upstream,
}

impl Fixture {
    fn start(loops: fn(&Request) -> bool) -> Self {
        let address = free_address();
        let (stub, working) = (stub(address, loops), Upstream::answering(WORKING_ANSWER));
        let directives = format!("cache\n{}", in_order(&[&stub, &working]));
        Self { daemon: Daemon::block(&directives).port(address.port()).start(), stub, working }
    }

    /// Changes what the stub forwards back.
    fn set_looping(&self, loops: fn(&Request) -> bool) {
        self.stub
            .script(forwarding_back(Client::udp(self.daemon.address).source(STUB_HOST), loops));
    }

    /// Waits for the verdict on the stub, checks that the loop was cut, and gives the evidence.
    #[track_caller]
    fn verdict(&self, zone: &str) -> Value {
        let row = self.daemon.wait_for_state(zone, &self.stub, "looping");
        let packets = self.stub.traffic().len();
        assert!(packets < LOOPED_PACKETS, "{packets} packets went to the stub");
        assert_eq!(self.daemon.upstream_row(".", &self.working)["state"], "healthy");
        row["loop"].clone()
    }
}

/// Checks that new names get the working upstream's answer at the first try.
#[track_caller]
fn assert_answered(server: SocketAddr, zone: &str) {
    for client in [Client::udp(server), Client::tcp(server), Client::udp(server)] {
        let reply = client.lookup(&fresh_name(zone));
        assert_eq!(reply.ips(), [WORKING_ANSWER], "{reply}");
    }
}

#[track_caller]
fn assert_fails_for_a_loop(reply: &Message) {
    assert_eq!(reply.response_code, ServFail, "{reply}");
    assert!(reply.extended_error().is_some_and(|(_, text)| text.contains("loop")), "{reply}");
}

fn looping_rows(daemon: &Daemon) -> Vec<Value> {
    let status = daemon.status();
    let rows = status["upstreams"].as_array().unwrap().iter();
    rows.filter(|row| row["state"] == "looping").cloned().collect()
}

#[track_caller]
fn assert_no_loop(daemon: &Daemon) {
    assert_eq!(looping_rows(daemon), [Value::Null; 0]);
    assert_eq!(daemon.log_lines(LOOP_FOUND), [""; 0]);
}

/// Checks that all keep answering, and that none takes a verdict back.
#[track_caller]
fn assert_no_flapping(daemons: &[(&Daemon, SocketAddr)]) {
    throughout(HEALING_TIME, || {
        for (daemon, address) in daemons {
            assert_answered(*address, "test");
            assert_eq!(daemon.log_lines(LOOP_ENDED), [""; 0]);
        }
    });
}

/// Waits for the log entry on a loop for the root, checks that it agrees with `status` and has
/// this cause, and gives it.
#[track_caller]
fn assert_explained(daemon: &Daemon, upstream: impl Display, cause: &str) -> String {
    let row = daemon.wait_for_state(".", &upstream, "looping");
    let (evidence, line) = (&row["loop"], daemon.wait_for_log(LOOP_FOUND));
    assert_eq!(evidence["cause"], cause, "{row}");
    let facts = ["returned_from", "explanation", "fix"].map(|field| &evidence[field]);
    let facts = facts.into_iter().chain([&row["address"], &row["source"]]);
    // `explanation` joins the cause and its fix with a colon, and the log prints them apart.
    for fact in facts.flat_map(|fact| fact.as_str().unwrap().split(": ")) {
        assert!(!fact.is_empty() && line.contains(fact), "no {fact:?} in: {line}");
    }
    let phrases = match cause {
        "own-address" => ["own address", "real resolver"],
        "translation" => ["address translation", "outside that range"],
        "local-stub" => ["local stub", "servers behind"],
        _ => ["another forwarder", "point that forwarder elsewhere"],
    };
    assert!(phrases.iter().all(|phrase| line.contains(phrase)), "no {phrases:?} in: {line}");
    assert!(line.contains("unloop override set"), "no command in: {line}");
    assert_eq!(daemon.log_lines(LOOP_FOUND).len(), 1, "{}", daemon.log());
    line
}
