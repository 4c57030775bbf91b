//! The names, labels and buckets of `/metrics`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use regex::Regex;

use super::{reload, scrape};
use crate::support::*;

fn start(directives: &str) -> (Daemon, SocketAddr) {
    let http = free_address();
    (Daemon::block(&format!("prometheus {http}\n{directives}")).start(), http)
}

/// The label names of each sample name.
pub fn label_names(page: &str) -> BTreeMap<String, BTreeSet<String>> {
    let label = Regex::new(r#"[{,](\w+)=""#).unwrap();
    let name_and_labels = |line: &str| {
        let name = line.split(['{', ' ']).next().unwrap().to_owned();
        (name, label.captures_iter(line).map(|found| found[1].to_owned()).collect())
    };
    page.lines().filter(|line| !line.starts_with('#')).map(name_and_labels).collect()
}

/// The bounds of a histogram's first series.
fn bounds(page: &str, name: &str) -> String {
    let bound = Regex::new(&format!(r#"(?m)^{name}_bucket\{{.*le="([^"]+)""#)).unwrap();
    let all = bound.captures_iter(page).map(|found| found[1].to_owned());
    all.take_while(|bound| bound != "+Inf").collect::<Vec<_>>().join(" ")
}

#[test]
fn queries_and_replies_are_counted_under_the_labels_of_coredns() {
    let upstream = Upstream::answering("192.0.2.1");
    let forward = format!("forward dead {}\nforward . {upstream}", free_address());
    let (daemon, http) = start(&format!("errors\ncache\n{forward}"));
    (0..5).for_each(|_| drop(daemon.lookup("a.test")));
    daemon.tcp().ask(&query("a.test", HINFO).with_dnssec_ok());
    daemon.ask(&query("a.dead", MX));

    let page = scrape(http);
    assert!(page.head.contains("text/plain; version=0.0.4"), "{}", page.head);
    let server = format!(r#"server="dns://{daemon}""#);
    let view_and_zone = r#"view="",zone=".""#;
    for line in [
        format!(r#"requests_total{{family="1",proto="udp",{server},type="A",{view_and_zone}}} 5"#),
        format!(
            r#"requests_total{{family="1",proto="tcp",{server},type="other",{view_and_zone}}} 1"#
        ),
        format!(r#"responses_total{{plugin="errors",rcode="NOERROR",{server},{view_and_zone}}} 6"#),
        format!(r#"responses_total{{plugin="",rcode="SERVFAIL",{server},{view_and_zone}}} 1"#),
        format!("do_requests_total{{{server},{view_and_zone}}} 1"),
        format!("request_duration_seconds_count{{{server},{view_and_zone}}} 7"),
        format!(r#"request_size_bytes_sum{{proto="tcp",{server},{view_and_zone}}} 35.0"#),
        format!(r#"response_size_bytes_count{{proto="udp",{server},{view_and_zone}}} 6"#),
    ] {
        assert!(page.body.contains(&format!("\ncoredns_dns_{line}\n")), "{line}\n{}", page.body);
    }
    assert_eq!(page.metric("coredns_cache_hits_total", &[r#"type="success""#]), Some(4.0));
}

#[test]
fn each_zone_counts_its_own_and_refused_queries_are_dropped() {
    let http = free_address();
    let daemon = Daemon::corefile(&format!(
        "a:@port b:@port quiet:@port {{\nbind 127.0.0.1\nprometheus {http}\nwhoami\n}}\n\
         uncounted:@port {{\nbind 127.0.0.1\nwhoami\n}}"
    ))
    .start();
    ["x.a", "x.b", "y.b", "x.uncounted", "x.other"].iter().for_each(|n| drop(daemon.lookup(n)));
    let page = scrape(http);
    let count = |name, zone| page.metric(name, &[&format!(r#"zone="{zone}""#)]);
    let counts = ["a.", "b.", "quiet.", "uncounted.", "dropped"]
        .map(|zone| count("coredns_dns_requests_total", zone));
    assert_eq!(counts, [Some(1.0), Some(2.0), None, None, Some(1.0)]);
    let refused = [r#"zone="dropped""#, r#"rcode="REFUSED""#];
    assert_eq!(page.metric("coredns_dns_responses_total", &refused), Some(1.0));
}

#[test]
fn counts_survive_a_reload_and_the_enabled_plugins_follow_it() {
    let (daemon, http) = start("log\nwhoami");
    let enabled = || {
        let page = scrape(http);
        ["bind", "log", "any"]
            .map(|name| page.metric("coredns_plugin_enabled", &[&format!(r#"name="{name}""#)]))
    };
    daemon.lookup("a.test");
    assert_eq!(enabled(), [None, Some(1.0), None]);
    daemon.write_block(&format!("prometheus {http}\nany\nwhoami"));
    reload(&daemon);
    daemon.lookup("a.test");
    assert_eq!(enabled(), [None, None, Some(1.0)]);
    assert_eq!(scrape(http).metric("coredns_dns_requests_total", &[]), Some(2.0));
}

#[test]
fn the_process_describes_itself() {
    let (daemon, http) = start("whoami");
    let page = scrape(http);
    let value = |name| page.metric(name, &[]).unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    assert!((now - 120.0..now + 2.0).contains(&value("process_start_time_seconds")));
    let open = daemon.descriptors();
    assert!((value("process_open_fds") - open as f64).abs() <= 2.0);
    assert!(value("process_open_fds") < value("process_max_fds"));
    let resident = value("process_resident_memory_bytes");
    assert!((1e6..value("process_virtual_memory_bytes")).contains(&resident));
    let version = concat!("version=\"", env!("CARGO_PKG_VERSION"), "\"");
    assert_eq!(page.metric("coredns_build_info", &[version]), Some(1.0));
    assert_eq!(value("coredns_panics_total"), 0.0);
}

/// A page from after a miss, a hit and a check of `/health`. `start` runs the block it is given.
fn page_after_traffic<S>(start: impl FnOnce(&str) -> (S, Client)) -> String {
    let (upstream, health, http) =
        (Upstream::answering("192.0.2.1"), free_address(), free_address());
    let block = format!("health {health}\nprometheus {http}\ncache\nforward . {upstream}");
    let (_server, client) = start(&block);
    (0..2).for_each(|_| drop(client.ask(&query("a.test", A).with_dnssec_ok())));
    wait_for("a check of /health", || {
        let page = http_get(http, "/metrics").ok()?;
        let checks = page.metric("coredns_health_request_duration_seconds_count", &[])?;
        (checks > 0.0).then_some(page.body)
    })
}

fn our_page() -> String {
    page_after_traffic(|block| {
        let daemon = Daemon::block(block).start();
        let client = daemon.udp();
        (daemon, client)
    })
}

#[test]
fn histograms_have_the_buckets_of_coredns() {
    let page = our_page();
    let time = "0.00025 0.0005 0.001 0.002 0.004 0.008 0.016 0.032 0.064 0.128 0.256 0.512 1.024 \
                2.048 4.096 8.192";
    let size = "0 100 200 300 400 511 1023 2047 4095 8291 16000 32000 48000 64000";
    for (name, expected) in [
        ("coredns_dns_request_duration_seconds", time),
        ("coredns_proxy_request_duration_seconds", time),
        ("coredns_forward_request_duration_seconds", time),
        ("coredns_dns_request_size_bytes", size),
        ("coredns_dns_response_size_bytes", size),
        ("coredns_health_request_duration_seconds", "0.00025 0.0025 0.025 0.25 2.5"),
    ] {
        assert_eq!(bounds(&page, name), expected, "{name}");
    }
}

#[test]
#[ignore = "needs coredns"]
fn every_series_of_a_real_coredns_has_its_counterpart() {
    let theirs = page_after_traffic(|block| {
        let coredns = CoreDns::start(&format!(".:@port {{\nbind 127.0.0.1\n{block}\n}}"));
        let client = coredns.udp();
        (coredns, client)
    });
    let ours = label_names(&our_page());
    let mut missing = Vec::new();
    for (name, mut labels) in label_names(&theirs) {
        if name.starts_with("coredns_dns_request_duration_seconds") {
            // Releases after 1.8.4 dropped this label.
            labels.remove("type");
        }
        // `hosts` and `local` export theirs only when used, and CoreDNS's always.
        let exempt = ["go_", "coredns_hosts_", "coredns_local_"];
        if !exempt.iter().any(|prefix| name.starts_with(prefix))
            && !ours.get(&name).is_some_and(|all| labels.is_subset(all))
        {
            missing.push((name, labels));
        }
    }
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn the_series_of_an_upstream_go_when_it_does() {
    let (first, second) = (Upstream::answering("192.0.2.1"), Upstream::answering("192.0.2.2"));
    let endpoint = free_address();
    let daemon = Daemon::block(&format!("prometheus {endpoint}\nforward . {first}")).start();
    let series_of =
        |upstream: &Upstream| scrape(endpoint).body.matches(&format!("\"{upstream}\"")).count();
    daemon.wait_for_answer("test", "192.0.2.1");
    let count = series_of(&first);
    assert!(count > 20, "{count} series");

    daemon.edit_override(&format!("set {second}"));
    daemon.wait_for_answer("test", "192.0.2.2");
    eventually("the old series to go", || series_of(&first) == 0);
    daemon.edit_override("unset");
    daemon.wait_for_answer("test", "192.0.2.1");
    eventually("the series to be back", || series_of(&first) >= count && series_of(&second) == 0);
}
