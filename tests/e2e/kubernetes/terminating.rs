//! Endpoints that are terminating, but still serve.

use serde_json::{Value, json};

use super::mock_api::MockApi;
use super::{kubernetes, outcome, wait_for_outcome, warnings};
use crate::support::*;

const SERVICE: &str = "dns.shop.svc.cluster.local";

fn set_pod(api: &MockApi, slice: &str, pod: &Upstream, conditions: Value) {
    let ports = json!([{"name": "dns", "port": pod.address.port(), "protocol": "UDP"}]);
    api.slice(slice, ports, json!([{"addresses": ["127.0.0.1"], "conditions": conditions}]));
}

fn conditions(serving: bool, terminating: bool) -> Value {
    json!({"ready": serving && !terminating, "serving": serving, "terminating": terminating})
}

#[test]
fn they_are_upstreams_while_none_is_ready_but_never_answers() {
    let (old, new) = (Upstream::answering("192.0.2.1"), Upstream::answering("192.0.2.2"));
    let api = MockApi::start();
    api.service("dns", "None");
    set_pod(&api, "dns-old", &old, conditions(true, true));
    set_pod(&api, "dns-new", &new, conditions(false, false));
    let sandbox = Sandbox::new();
    let kubeconfig = sandbox.path("kubeconfig");
    let forward = format!("forward . k8s://shop/dns?kubeconfig={}", kubeconfig.display());
    let directives = format!("{}\n{forward}", kubernetes(&kubeconfig, ""));
    let daemon = api.daemon(&directives).sandbox(sandbox).start();
    let in_use = || [&old, &new].map(|pod| !daemon.upstream_row(".", pod).is_null());

    daemon.wait_for_answer("test", "192.0.2.1");
    assert_eq!(in_use(), [true, false]);
    assert_eq!(outcome(&daemon, SERVICE, A), "NXDOMAIN");
    assert_eq!(outcome(&daemon, "1.0.0.127.in-addr.arpa", PTR), "NXDOMAIN");

    eventually("all watches", || api.open_watches() == 4);
    set_pod(&api, "dns-new", &new, conditions(true, false));
    eventually("the ready pod alone to be used", || in_use() == [false, true]);
    wait_for_outcome(&daemon, SERVICE, "127.0.0.1");

    set_pod(&api, "dns-old", &old, conditions(false, true));
    set_pod(&api, "dns-new", &new, conditions(false, false));
    eventually("no pod to be used", || in_use() == [false, false]);
    assert!(warnings(&daemon).contains("no ready endpoints"));
}
