//! What each option changes.

use serde_json::json;

use super::SharedCluster;
use crate::kubernetes::objects::{Namespace, http};
use crate::kubernetes::{outcome, wait_for_outcome};
use crate::support::*;

const WEB: &str = "web.shop.svc.cluster.local";
const WEB_PTR: &str = "20.0.96.10.in-addr.arpa";
const API: &str = "kubernetes.default.svc.cluster.local";

pub fn options_choose_the_names_that_exist(shared: &SharedCluster) {
    let check = |options: &str, cases: &[(&str, RecordType, &str)]| {
        let daemon = Daemon::block(&shared.directive(options)).start();
        for &(name, kind, expected) in cases {
            assert_eq!(outcome(&daemon, name, kind), expected, "{name} {kind} with `{options}`");
        }
    };
    let (db, dual) = ("db.shop.svc.cluster.local", "dual.shop.svc.cluster.local");
    check("", &[("127-0-0-7.shop.pod.cluster.local", A, "NXDOMAIN")]);
    check(
        "pods verified",
        &[
            ("127-0-0-7.shop.pod.cluster.local", A, "127.0.0.7"),
            ("127-0-0-8.shop.pod.cluster.local", A, "NXDOMAIN"),
            ("127-0-0-7.default.pod.cluster.local", A, "NXDOMAIN"),
        ],
    );
    for only_default in
        ["namespaces default", "namespace_labels kubernetes.io/metadata.name in (default, x)"]
    {
        check(
            only_default,
            &[
                (API, A, "10.96.0.1"),
                (WEB, A, "NXDOMAIN"),
                (WEB_PTR, PTR, "NXDOMAIN"),
                ("1.0.244.10.in-addr.arpa", PTR, "NXDOMAIN"),
            ],
        );
    }
    check("labels tier=front", &[(WEB, A, "10.96.0.20"), (dual, A, "NXDOMAIN")]);
    check("noendpoints", &[(WEB, A, "10.96.0.20"), (db, A, "NXDOMAIN")]);
    check("ignore empty_service", &[(WEB, A, "10.96.0.20"), (dual, A, "NXDOMAIN")]);
    check(
        "endpoint_pod_names",
        &[
            ("db-0.db.shop.svc.cluster.local", A, "10.244.0.1"),
            ("db-x7.db.shop.svc.cluster.local", A, "10.244.0.2"),
            ("10-244-0-2.db.shop.svc.cluster.local", A, "NXDOMAIN"),
            ("2.0.244.10.in-addr.arpa", PTR, "db-x7.db.shop.svc.cluster.local."),
        ],
    );
    check(
        "apiserver_qps 20\napiserver_burst 1\napiserver_max_inflight 1",
        &[(WEB, A, "10.96.0.20")],
    );
}

pub fn only_missing_names_fall_through(shared: &SharedCluster) {
    let upstream = Upstream::answering("192.0.2.1");
    let directive = shared.directive("ttl 600\nfallthrough shop.svc.cluster.local");
    let daemon = Daemon::block(&format!("{directive}\nforward . {upstream}")).start();
    assert_eq!(outcome(&daemon, "none.shop.svc.cluster.local", A), "192.0.2.1");
    assert_eq!(outcome(&daemon, "none.default.svc.cluster.local", A), "NXDOMAIN");
    assert_eq!(outcome(&daemon, WEB, AAAA), "NODATA");
    assert_eq!(daemon.lookup(WEB).ttl(), 600);
    assert_eq!(daemon.ask(&query(WEB, AAAA)).ttl(), 300);
}

pub fn an_endpoint_is_reached_with_a_client_certificate(shared: &SharedCluster) {
    let SharedCluster { cluster, .. } = shared;
    let [certificate, key, authority] =
        ["admin.crt", "admin.key", "ca.crt"].map(|file| cluster.file(file).display().to_string());
    let directive = |authority: &str| {
        let (url, tls) = (cluster.url(), format!("tls {certificate} {key} {authority}"));
        format!("kubernetes cluster.local {{\nendpoint {url}\n{tls}\nstartup_timeout 0s\n}}")
    };
    wait_for_outcome(&Daemon::block(&directive(&authority)).start(), WEB, "10.96.0.20");

    let distrusting = Daemon::block(&directive(&certificate)).start();
    distrusting.wait_for_log("invalid peer certificate");
    assert_eq!(outcome(&distrusting, WEB, A), "SERVFAIL");
}

pub fn an_endpoint_may_be_a_plain_http_proxy(shared: &SharedCluster) {
    let SharedCluster { cluster, kubeconfig } = shared;
    let (sandbox, port) = (Sandbox::new(), free_port());
    let mut kubectl = sandbox.command("kubectl");
    kubectl.env("KUBECONFIG", kubeconfig).args(["proxy", &format!("--port={port}")]);
    let proxy = Process::spawn(kubectl);
    proxy.wait_for_log("Starting to serve");
    let directive = format!("kubernetes cluster.local {{\nendpoint 127.0.0.1:{port}\n}}");
    let daemon = Daemon::block(&directive).start();
    wait_for_outcome(&daemon, "late.proxied.svc.cluster.local", "NXDOMAIN");
    Namespace::create(cluster, "proxied").http_service("late", &["10.96.0.60"]);
    wait_for_outcome(&daemon, "late.proxied.svc.cluster.local", "10.96.0.60");
}

pub fn a_verified_pod_loses_its_name_when_it_ends(shared: &SharedCluster) {
    let jobs = Namespace::create(&shared.cluster, "jobs");
    let daemon = Daemon::block(&shared.directive("pods verified")).start();
    let (deleted, done) =
        ("10-244-5-1.jobs.pod.cluster.local", "10-244-5-2.jobs.pod.cluster.local");
    jobs.pod("deleted", "10.244.5.1");
    jobs.pod("done", "10.244.5.2");
    wait_for_outcome(&daemon, deleted, "10.244.5.1");
    wait_for_outcome(&daemon, done, "10.244.5.2");

    jobs.delete("pods", "deleted");
    jobs.patch("pods", "done/status", json!({"status": {"phase": "Succeeded"}}));
    wait_for_outcome(&daemon, deleted, "NXDOMAIN");
    wait_for_outcome(&daemon, done, "NXDOMAIN");
}

pub fn zonal_names_choose_endpoints_by_their_topology_zone(shared: &SharedCluster) {
    let spread = Namespace::create(&shared.cluster, "spread");
    spread.http_service("db", &["None"]);
    spread.http_service("web", &["10.96.0.70"]);
    let members = json!([
        {"addresses": ["10.244.7.1"], "zone": "West", "hostname": "db-0"},
        {"addresses": ["10.244.7.2"], "zone": "east.example"},
        {"addresses": ["10.244.7.3"]},
    ]);
    spread.slice("db-a", http(80), members);
    let daemon = Daemon::block(&shared.directive("zonal")).start();
    let full = |front: &str| format!("{front}.spread.svc.cluster.local");
    for (front, kind, expected) in [
        ("west.pin._zone.db", A, "10.244.7.1"),
        ("west.pin._zone.db", SRV, "0 100 80 db-0.db.spread.svc.cluster.local."),
        ("east.example.prefer._zone.db", A, "10.244.7.2"),
        ("north.pin._zone.db", A, "NODATA"),
        ("north.prefer._zone.db", A, "10.244.7.1, 10.244.7.2, 10.244.7.3"),
        ("west.other._zone.db", A, "NXDOMAIN"),
        ("west.pin._zone.web", A, "NXDOMAIN"),
    ] {
        assert_eq!(outcome(&daemon, &full(front), kind), expected, "{front}");
    }
    spread.slice("db-b", http(80), json!([{"addresses": ["10.244.7.4"], "zone": "north"}]));
    wait_for_outcome(&daemon, &full("north.pin._zone.db"), "10.244.7.4");
    let plain = Daemon::block(&shared.directive("")).start();
    assert_eq!(outcome(&plain, &full("west.pin._zone.db"), A), "NXDOMAIN");
}
