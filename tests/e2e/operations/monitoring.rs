//! The alert rules, the dashboard and the manual, against what the daemon really exports.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use super::metrics::label_names;
use super::scrape;
use crate::support::*;

/// A page from a daemon that has met a hit, a miss, a dead upstream and a loop.
fn page_with_all_series() -> HttpResponse {
    let (upstream, dead, http) = (Upstream::answering("192.0.2.1"), free_address(), free_address());
    let corefile = format!(
        ". {{\nbind 127.0.0.1\nhealth {http}\nprometheus {http}\ncache\nforward dead {dead}\n\
         forward circle 127.0.0.1:@port\nforward bare ./missing.conf\nforward . {upstream}\n}}"
    );
    // As the node's cache, which has more series, but leaving the network alone.
    let flags = "-localip 127.0.0.1 -p @port -basecorefile base -metrics-listen-address= \
                 -setupinterface=false -setupiptables=false";
    let daemon =
        Daemon::arguments(&Vec::from_iter(flags.split(' '))).file("base", &corefile).start();
    ["a.test", "a.test", "a.dead", "a.circle"].iter().for_each(|name| drop(daemon.lookup(name)));
    daemon.wait_for_state("dead.", dead, "down");
    daemon.wait_for_state("circle.", &daemon, "looping");
    scrape(http)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let name = Regex::new(r"\b(coredns|unloop|process)_[a-z_]+[a-z]\b").unwrap();
    name.find_iter(text).map(|found| found.as_str()).collect()
}

#[test]
fn the_rules_and_the_dashboard_query_only_what_is_exported() {
    let exported = label_names(&page_with_all_series().body);
    let (rules, dashboard) = (
        repository_text("config/monitoring/alerts.yml"),
        repository_text("config/monitoring/dashboard.json"),
    );
    assert!(serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].is_array());
    for text in [rules, dashboard] {
        let names = metric_names(&text);
        assert!(!names.is_empty());
        let unknown = Vec::from_iter(names.iter().filter(|&&name| !exported.contains_key(name)));
        assert!(unknown.is_empty(), "{unknown:?}");
    }
}

#[test]
fn the_series_behind_the_alerts_tell_the_upstreams_apart() {
    let page = page_with_all_series();
    let zones = [(".", 1.0, 0.0), ("dead.", 0.0, 0.0), ("circle.", 1.0, 1.0), ("bare.", 0.0, 0.0)];
    for (zone, up, looping) in zones {
        let value = |name| page.metric(name, &[&format!(r#"zone="{zone}""#)]);
        assert_eq!(value("unloop_upstream_up"), Some(up), "{zone}");
        assert_eq!(value("unloop_upstream_looping"), Some(looping), "{zone}");
    }
    assert_eq!(page.metric("unloop_override_broken", &[]), Some(0.0));
}

#[test]
fn the_manual_lists_every_exported_metric() {
    let (page, manual) = (page_with_all_series().body, repository_text("docs/metrics.md"));
    let listed = metric_names(&manual);
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let missing = Vec::from_iter(families.filter(|name| !listed.contains(name)));
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_page() {
    let sandbox = Sandbox::new();
    sandbox.write("page", page_with_all_series().body);
    run(sandbox.command("sh").args(["-c", "promtool check metrics <page"])).success();
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_pass_their_tests() {
    let tests = repository_path("config/monitoring/alerts.test.yml");
    run(Sandbox::new().command("promtool").args(["test", "rules"]).arg(tests)).success();
}

#[test]
#[ignore = "needs promtool"]
fn the_queries_of_the_dashboard_parse() {
    let dashboard: Value =
        serde_json::from_str(&repository_text("config/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let rules = Vec::from_iter(targets.enumerate().map(|(n, target)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        serde_json::json!({ "record": format!("query{n}"), "expr": query })
    }));
    let sandbox = Sandbox::new();
    // JSON is YAML.
    let groups = serde_json::json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    sandbox.write("rules.yml", groups.to_string());
    run(sandbox.command("promtool").args(["check", "rules", "rules.yml"])).success();
}
