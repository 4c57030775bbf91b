//! Names that have more records than fit in a reply.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::mock_api::MockApi;
use super::objects::http;
use super::{kubernetes, outcome, wait_for_outcome};
use crate::support::*;

const BIG: &str = "big.shop.svc.cluster.local";
const MAX_MESSAGE: usize = 65_535;

fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 244, 0, 0).to_bits() + number)
}

fn named_endpoint(number: u32) -> Value {
    json!({"addresses": [address(number)], "hostname": format!("pod-{number}")})
}

/// The headless Service `big`, with 100 endpoints in each slice.
fn fill(api: &MockApi, slices: u32, endpoint: impl Fn(u32) -> Value) {
    api.service("big", "None");
    for slice in 0..slices {
        let endpoints = (100 * slice..100 * (slice + 1)).map(&endpoint).collect();
        api.slice(&format!("big-{slice}"), http(80), endpoints);
    }
}

fn start(api: &MockApi, above: &str) -> Daemon {
    let daemon = api.daemon(&format!("{above}\n{}", kubernetes("kubeconfig".as_ref(), "ttl 1")));
    let daemon = daemon.start();
    eventually("all watches", || api.open_watches() == 3);
    daemon
}

/// Checks that the reply is marked as truncated, has no repeats, and has no room for a record more.
#[track_caller]
fn assert_full(client: Client, question: &Message, limit: usize) {
    let bytes = client.ask_bytes(&question.bytes()).unwrap();
    let reply = Message::from_vec(&bytes).unwrap();
    assert!(reply.truncation);
    assert!((limit - 64..=limit).contains(&bytes.len()), "{} bytes", bytes.len());
    let records: Vec<_> = reply.all_sections().map(Record::to_string).collect();
    assert_eq!(BTreeSet::from_iter(&records).len(), records.len());
}

#[track_caller]
fn assert_full_everywhere(daemon: &Daemon, name: &str, kind: RecordType) {
    assert_full(daemon.udp(), &query(name, kind), 512);
    assert_full(daemon.udp(), &query(name, kind).with_edns(1232), 1232);
    assert_full(daemon.tcp(), &query(name, kind), MAX_MESSAGE);
}

#[test]
fn each_client_gets_all_that_fits() {
    let api = MockApi::start();
    fill(&api, 50, named_endpoint);
    let daemon = start(&api, "cache\nloadbalance");
    assert_full_everywhere(&daemon, BIG, A);
    assert_full_everywhere(&daemon, BIG, SRV);
    assert_full_everywhere(&daemon, &format!("_http._tcp.{BIG}"), SRV);

    assert_eq!(outcome(&daemon, BIG, AAAA), "NODATA");
    assert_eq!(outcome(&daemon, &format!("_grpc._tcp.{BIG}"), SRV), "NXDOMAIN");
    assert_eq!(outcome(&daemon, &format!("pod-4321.{BIG}"), A), address(4321).to_string());
    assert_eq!(outcome(&daemon, &format!("pod-5000.{BIG}"), A), "NXDOMAIN");
    let reverse = Name::from(address(4321)).to_string();
    assert_eq!(outcome(&daemon, &reverse, PTR), format!("pod-4321.{BIG}."));
}

#[test]
fn endpoints_may_all_share_a_name_or_an_address() {
    let api = MockApi::start();
    fill(&api, 50, |number| json!({"addresses": [address(number)], "hostname": "same"}));
    let daemon = start(&api, "cache");
    assert_full_everywhere(&daemon, &format!("same.{BIG}"), A);
    assert_full_everywhere(&daemon, BIG, SRV);

    fill(&api, 50, |number| json!({"addresses": ["10.0.0.1"], "hostname": format!("p{number}")}));
    wait_for_outcome(&daemon, BIG, "10.0.0.1");
    assert_full_everywhere(&daemon, "1.0.0.10.in-addr.arpa", PTR);
}

#[test]
fn slices_that_repeat_each_other_still_fill_the_reply() {
    let api = MockApi::start();
    api.service("big", "None");
    for port in 1..=8 {
        api.slice(&format!("big-{port}"), http(port), (0..200).map(named_endpoint).collect());
    }
    let daemon = start(&api, "");
    assert_full(daemon.udp(), &query(BIG, A).with_edns(1232), 1232);
    let reply = daemon.tcp().lookup(BIG);
    assert_eq!((reply.truncation, reply.answers.len()), (false, 200));
}

#[test]
fn a_part_of_the_answer_is_not_cached_as_the_whole() {
    let api = MockApi::start();
    fill(&api, 5, named_endpoint);
    let daemon = start(&api, "cache {\nsuccess 9984 60 60\n}\nminimal");
    for kind in [A, SRV] {
        assert!(daemon.ask(&query(BIG, kind)).truncation);
        let reply = daemon.tcp().ask(&query(BIG, kind));
        assert_eq!((reply.truncation, reply.answers.len()), (false, 500));
    }
}

#[test]
fn truncated_replies_spread_clients_over_every_endpoint() {
    let api = MockApi::start();
    fill(&api, 5, named_endpoint);
    let daemon = start(&api, "cache\nloadbalance");
    let mut seen = BTreeSet::new();
    eventually("every address to be given out", || {
        seen.extend(daemon.lookup(BIG).ips());
        seen.len() == 500
    });
}

#[test]
fn a_preferred_network_comes_first_in_a_truncated_reply() {
    let api = MockApi::start();
    fill(&api, 5, named_endpoint);
    let daemon = start(&api, "loadbalance {\nprefer 10.244.1.128/28\n}");
    for _ in 0..20 {
        let first: Ipv4Addr = daemon.lookup(BIG).ips()[0].parse().unwrap();
        assert!((address(384)..address(400)).contains(&first), "{first}");
    }
}

#[test]
fn a_stale_answer_gives_way_to_one_that_no_longer_fits() {
    let api = MockApi::start();
    api.service("big", "None");
    api.slice("big-0", http(80), json!([named_endpoint(9999)]));
    let daemon = start(&api, "cache {\nsuccess 9984 1 1\nserve_stale\n}");
    assert_eq!(daemon.lookup(BIG).answers.len(), 1);
    fill(&api, 5, named_endpoint);
    let last = format!("pod-499.{BIG}");
    wait_for_outcome(&daemon, &last, &address(499).to_string());
    eventually("the new endpoints", || daemon.lookup(BIG).truncation);
}

/// The query log gives the size of a reply before it is fitted to the client.
#[test]
fn no_more_is_written_than_about_fits() {
    let api = MockApi::start();
    fill(&api, 50, named_endpoint);
    let daemon = start(&api, "log . \"{type} has {rsize}\"");
    for kind in [A, SRV] {
        daemon.ask(&query(BIG, kind));
        let line = daemon.wait_for_log(&format!("{kind} has "));
        let size: usize = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(size < 3 * 512, "{line}");
    }
}
