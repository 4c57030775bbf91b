//! `forward` and `cache`, against upstreams that misbehave as scripted.

mod aliases;
mod bad_replies;
mod cache_command;
mod cache_contents;
mod cache_file;
mod cache_hand_over;
mod cache_lifetimes;
mod cache_refresh;
mod coalescing;
mod health;
mod host_names;
mod limits;
mod order;
mod private_names;
mod retries;
mod routing;
mod transports;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const FIRST: &str = "192.0.2.1";
const SECOND: &str = "192.0.2.2";
const THIRD: &str = "192.0.2.3";

const CLIENT_SUBNET: u16 = 8;
const COOKIE: u16 = 10;

/// A `forward` stanza for the root. A `;` separates options.
fn stanza(upstreams: &[&dyn Display], options: &str) -> String {
    let upstreams: Vec<_> = upstreams.iter().map(ToString::to_string).collect();
    format!("forward . {} {{\n{}\n}}\n", upstreams.join(" "), options.replace(';', "\n"))
}

fn forwarding(upstreams: &[&dyn Display], options: &str) -> Daemon {
    Daemon::block(&format!("errors\n{}", stanza(upstreams, options))).start()
}

/// Stops a daemon with TERM, which makes it save its cache.
#[track_caller]
fn terminate(daemon: &Daemon) {
    daemon.signal(Signal::TERM);
    assert!(daemon.wait_for_exit().success());
}

/// The entries of `unloop cache list`, with these arguments.
#[track_caller]
fn cached(daemon: &Daemon, arguments: &[&str]) -> Vec<serde_json::Value> {
    let listing = daemon.run(&[&["cache", "list", "--json"], arguments].concat()).success().json();
    listing["entries"].as_array().unwrap().clone()
}

#[track_caller]
fn cached_names(daemon: &Daemon) -> Vec<String> {
    cached(daemon, &[]).iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

/// A daemon with a cache, in front of one upstream. Dereferences to the daemon.
struct CachingDaemon {
    daemon: Daemon,
    upstream: Upstream,
    withholding: Arc<AtomicBool>,
}

impl CachingDaemon {
    /// `options` go inside the `cache` directive, separated by `;`.
    fn start(
        arguments: &str,
        options: &str,
        script: impl Fn(&Request) -> Message + Send + Sync + 'static,
    ) -> Self {
        let withholding = Arc::<AtomicBool>::default();
        let withheld = withholding.clone();
        let upstream = Upstream::new(move |request| match withheld.load(Ordering::SeqCst) {
            true => request.reply(ResponseCode::YXDomain),
            false => script(request),
        });
        let cache = format!("cache {arguments} {{\n{}\n}}", options.replace(';', "\n"));
        let daemon =
            Daemon::block(&format!("{cache}\n{}", stanza(&[&upstream], "read_timeout 1m"))).start();
        Self { daemon, upstream, withholding }
    }

    /// The cache's reply, if it has one. Meanwhile the upstream gives a code that is never stored.
    fn peek(&self, question: &Message) -> Option<Message> {
        self.withholding.store(true, Ordering::SeqCst);
        let reply = self.daemon.ask(question);
        self.withholding.store(false, Ordering::SeqCst);
        Some(reply).filter(|reply| reply.response_code != ResponseCode::YXDomain)
    }

    fn holds(&self, name: &str) -> bool {
        self.peek(&query(name, A)).is_some()
    }

    /// Looks a name up, and says whether the reply was kept.
    fn keeps(&self, name: &str) -> bool {
        self.daemon.lookup(name);
        self.holds(name)
    }
}

impl std::ops::Deref for CachingDaemon {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

/// Replies as the name says: `KIND.TTL.test`, such as `nxdomain.60.test`.
fn reply_by_name(request: &Request) -> Message {
    let asked = request.name();
    let mut labels = asked.split('.');
    let kind = labels.next().unwrap();
    let ttl = labels.next().and_then(|label| label.parse().ok()).unwrap_or(300);
    let target = name("target.test");
    let alias = record(&asked, ttl, RData::CNAME(hickory_proto::rr::rdata::CNAME(target.clone())));
    match kind {
        "nxdomain" => request.deny(NXDomain, ttl),
        "nodata" => request.deny(NoError, ttl),
        "alias" => request.reply_with([alias, address_record(&target, 2 * ttl, FIRST)]),
        "dangling" => request.reply_with([alias]),
        "alias-to-nxdomain" => request.deny(NXDomain, ttl).add_answer(alias).clone(),
        "bare-nxdomain" => request.reply(NXDomain),
        "empty" => request.reply(NoError),
        "servfail" => request.reply(ServFail),
        "notimp" => request.reply(NotImp),
        "refused" => request.reply(Refused),
        _ => request.answer(FIRST, ttl),
    }
}

fn without_recursion(name: &str) -> Message {
    let mut question = query(name, A);
    question.metadata.recursion_desired = false;
    question
}

/// Adds a TSIG record. Only the two ends know the key, so any signature will do.
fn signed(message: &Message, signature: u8) -> Vec<u8> {
    let time_and_fudge = [0, 0, 0x60, 0, 0, 0, 1, 44];
    let id = message.id.to_be_bytes();
    let data =
        [b"\x0bhmac-sha256\0", &time_and_fudge[..], &[0, 32], &[signature; 32], &id, &[0; 4]];
    let data = data.concat();
    let mut bytes = message.bytes();
    bytes[11] += 1;
    bytes.extend(b"\x03key\0\0\xfa\0\xff\0\0\0\0\0");
    bytes.push(data.len() as u8);
    bytes.extend(data);
    bytes
}

/// A query on behalf of 10.0.`third_octet`.0/24.
fn from_subnet(name: &str, third_octet: u8) -> Message {
    query(name, A).with_option(CLIENT_SUBNET, &[0, 1, 24, 0, 10, 0, third_octet])
}

/// Answers 10.0.N.0/24 with 192.0.2.N, for that subnet alone, and anyone else with 192.0.2.0.
fn by_subnet(request: &Request) -> Message {
    let Some(mut subnet) = request.message.option(CLIENT_SUBNET) else {
        return request.answer("192.0.2.0", 300);
    };
    subnet[3] = 24;
    request.answer(&format!("192.0.2.{}", subnet[6]), 300).with_option(CLIENT_SUBNET, &subnet)
}
