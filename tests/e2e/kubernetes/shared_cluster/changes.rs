//! Following a cluster as it changes.

use serde_json::json;

use super::SharedCluster;
use crate::kubernetes::objects::{Namespace, endpoints, http};
use crate::kubernetes::{outcome, wait_for_outcome};
use crate::support::*;

pub fn answers_follow_services_and_their_slices(shared: &SharedCluster) {
    let metrics = free_address();
    let daemon = Daemon::block(&format!("prometheus {metrics}\n{}", shared.directive(""))).start();
    let (app, other) = ("app.live.svc.cluster.local", "other.live.svc.cluster.local");
    assert_eq!(outcome(&daemon, app, A), "NXDOMAIN");

    let live = Namespace::create(&shared.cluster, "live");
    live.http_service("app", &["10.96.0.50"]);
    wait_for_outcome(&daemon, app, "10.96.0.50");
    live.delete("services", "app");
    live.http_service("app", &["None"]);
    live.slice("app-a", http(80), endpoints(&["10.244.1.1"]));
    live.slice("app-b", http(80), endpoints(&["10.244.1.2"]));
    wait_for_outcome(&daemon, app, "10.244.1.1, 10.244.1.2");
    assert_eq!(outcome(&daemon, "50.0.96.10.in-addr.arpa", PTR), "NXDOMAIN");

    let when = json!({"endpoints.kubernetes.io/last-change-trigger-time": "2020-01-01T00:00:00Z"});
    let moved = json!({"metadata": {"annotations": when}, "endpoints": endpoints(&["10.244.1.3"])});
    live.patch("endpointslices", "app-a", moved);
    wait_for_outcome(&daemon, app, "10.244.1.2, 10.244.1.3");
    assert_eq!(outcome(&daemon, "1.1.244.10.in-addr.arpa", PTR), "NXDOMAIN");

    live.http_service("other", &["None"]);
    let labels = json!({"kubernetes.io/service-name": "other"});
    live.patch("endpointslices", "app-b", json!({"metadata": {"labels": labels}}));
    wait_for_outcome(&daemon, other, "10.244.1.2");
    assert_eq!(outcome(&daemon, app, A), "10.244.1.3");
    live.delete("endpointslices", "app-a");
    wait_for_outcome(&daemon, app, "NXDOMAIN");

    let page = scrape(metrics);
    let count = |name: &str, label| page.metric(&format!("coredns_kubernetes_{name}"), &[label]);
    let kind = r#"service_kind="cluster_ip""#;
    assert_eq!(count("dns_programming_duration_seconds_count", kind), Some(1.0));
    assert!(count("rest_client_requests_total", r#"code="200""#) >= Some(6.0));
}

pub fn a_list_of_several_pages_is_read_to_its_end(shared: &SharedCluster) {
    const SERVICES: usize = 260;
    let path = Namespace::create(&shared.cluster, "many").path("services");
    shared.cluster.create_all((0..SERVICES).map(|number| {
        let spec = json!({"type": "ExternalName", "externalName": format!("n{number}.test")});
        (path.clone(), json!({"metadata": {"name": format!("s{number}")}, "spec": spec}))
    }));
    let daemon = Daemon::block(&shared.directive("")).start();
    for number in 0..SERVICES {
        let name = format!("s{number}.many.svc.cluster.local");
        assert_eq!(outcome(&daemon, &name, CNAME), format!("n{number}.test."));
    }
}
