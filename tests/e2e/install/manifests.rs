//! `config/kubernetes`, against a real API server.

use std::fs;

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::*;
use crate::cluster::Cluster;
use crate::support::*;

const COREDNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns-unloop";

fn apply(cluster: &Cluster, base: &str) {
    let dir = shipped_path(&format!("kubernetes/{base}"));
    cluster.kubectl(&["apply", "--validate=strict", "-k", dir.to_str().unwrap()]);
}

fn named<'a>(list: &'a Value, key: &str, name: &Value) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item[key] == *name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

/// Checks what the API server does not validate, and returns the pod's specification.
fn check_workload(cluster: &Cluster, path: &str, container: &str) -> Value {
    let pod = cluster.request("GET", path, &Value::Null)["spec"]["template"]["spec"].take();
    let container = named(&pod["containers"], "name", &json!(container));
    assert_eq!(container["image"], concat!("unloop:", env!("CARGO_PKG_VERSION")));
    for field in ["/livenessProbe", "/readinessProbe", "/resources/limits/memory"] {
        assert!(container.pointer(field).is_some(), "no {field} in {container}");
    }
    let security = &container["securityContext"];
    assert_eq!(security["capabilities"], json!({"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}));
    assert_eq!(security["runAsNonRoot"], true);

    let state_dir = &named(&container["env"], "name", &json!("UNLOOP_STATE_DIR"))["value"];
    let mount = named(&container["volumeMounts"], "mountPath", state_dir);
    assert!(mount["readOnly"].is_null());
    let volume = named(&pod["volumes"], "name", &mount["name"]);
    assert!(volume["emptyDir"].is_object());
    pod
}

fn config_map_behind(cluster: &Cluster, pod: &Value, volume: &str) -> Value {
    let name = named(&pod["volumes"], "name", &json!(volume))["configMap"]["name"].as_str();
    let path = format!("/api/v1/namespaces/kube-system/configmaps/{}", name.unwrap());
    cluster.request("GET", &path, &Value::Null)["data"]["Corefile"].take()
}

#[test]
#[ignore = "needs root, etcd, kube-apiserver and kubectl"]
fn the_api_server_accepts_every_base_and_the_parents_role_is_enough() {
    // In a namespace, because the tenant probes the pod's address that it learns.
    in_namespace(|| {
        let cluster = Cluster::start();
        check_workloads(&cluster);
        check_parent_access(&cluster);
    });
}

fn check_workloads(cluster: &Cluster) {
    apply(cluster, "sidecar");
    let pod = check_workload(cluster, COREDNS, "unloop");
    let corefile = |volume| config_map_behind(cluster, &pod, volume);
    assert_eq!(corefile("config-volume"), shipped_text("kubernetes/sidecar/coredns.Corefile"));
    assert_eq!(corefile("unloop-config"), shipped_text("kubernetes/sidecar/unloop.Corefile"));

    apply(cluster, "replacement");
    let pod = check_workload(cluster, COREDNS, "coredns");
    assert_eq!(pod["containers"].as_array().unwrap().len(), 1);
}

/// Grants a tenant its access to a parent that has one DNS pod, in the slice `dns`.
pub fn parent_kubeconfig(cluster: &Cluster) -> String {
    apply(cluster, "parent-access");
    // What the controllers would do: fill in the Secret, and list the Service's pod.
    let data = json!({"data": {
        "token": BASE64.encode(cluster.account_token("kube-system", "unloop-tenant").as_bytes()),
        "ca.crt": BASE64.encode(&fs::read(cluster.file("ca.crt")).unwrap()),
    }});
    cluster.request("PATCH", "/api/v1/namespaces/kube-system/secrets/unloop-tenant", &data);
    let slice = json!({
        "metadata": {"name": "dns", "labels": {"kubernetes.io/service-name": "kube-dns"}},
        "addressType": "IPv4",
        "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}],
        "endpoints": [{"addresses": ["10.244.0.53"]}],
    });
    let slices = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";
    cluster.request("POST", slices, &slice);

    let sandbox = Sandbox::new();
    let mut script = sandbox.command("sh");
    script.arg(shipped_path("kubernetes/parent-access/kubeconfig")).arg(cluster.url());
    run(script.env("KUBECONFIG", cluster.kubeconfig())).success().stdout
}

fn check_parent_access(cluster: &Cluster) {
    let sandbox = Sandbox::new();
    let kubeconfig = sandbox.write("parent.kubeconfig", parent_kubeconfig(cluster));
    let upstream = format!("k8s://kube-system/kube-dns?kubeconfig={}", kubeconfig.display());
    let tenant = Daemon::block(&format!("forward . {upstream}")).start();
    eventually("the parent's DNS pod", || !tenant.upstream_row(".", "10.244.0.53:53").is_null());
}
