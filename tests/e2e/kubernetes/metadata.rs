//! The metadata labels of `kubernetes`.

use serde_json::json;

use super::mock_api::MockApi;
use super::*;

const POD: &str = "127.0.0.9";

#[test]
fn labels_describe_the_name_and_the_pod_that_asks() {
    let api = MockApi::start();
    let pod = |app| {
        let metadata =
            json!({"name": "web-0", "namespace": "shop", "labels": {"example.test/app": app}});
        api.put("pods", json!({"metadata": metadata, "status": {"podIP": POD}}));
    };
    pod("web");
    api.put("namespaces", json!({"metadata": {"name": "shop"}}));
    let labels = "kind namespace service endpoint protocol port-name parse-error client-namespace client-pod-name";
    let format: Vec<_> =
        labels.split(' ').map(|label| format!("{{/kubernetes/{label}}}")).collect();
    let daemon = api
        .daemon(&format!(
            "metadata\nlog . \"> {}\"\n{}\n\
             view v {{\nexpr metadata('kubernetes/client-label/example.test/app') != 'banned'\n}}",
            format.join(","),
            kubernetes("kubeconfig".as_ref(), "pods verified"),
        ))
        .start();
    let from_pod = daemon.udp().source(POD);
    let cases = [
        ("_http._tcp.db.shop.svc.cluster.local", "svc,shop,db,,tcp,http,-,shop,web-0"),
        ("one.db.shop.svc.cluster.local", "svc,shop,db,one,,,-,shop,web-0"),
        ("cluster.local", ",,,,,,-,shop,web-0"),
        ("a.b.cluster.local", "-,-,-,-,-,-,invalid query name,shop,web-0"),
        ("example.test", "-,-,-,-,-,-,-,shop,web-0"),
    ];
    for (name, expected) in cases {
        from_pod.lookup(name);
        daemon.wait_for_log(&format!("> {expected}"));
    }
    assert_eq!(daemon.lookup("127-0-0-9.shop.pod.cluster.local").ips(), [POD]);
    daemon.wait_for_log("> pod,shop,127-0-0-9,,,,-,-,-");

    eventually("the watches", || api.open_watches() == 4);
    pod("banned");
    eventually("the new label", || from_pod.lookup("cluster.local").response_code == Refused);
}
