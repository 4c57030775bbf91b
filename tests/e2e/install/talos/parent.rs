//! The forms that follow a parent cluster's DNS pods, against a real API server.

use serde_json::json;

use super::super::manifests::parent_kubeconfig;
use super::*;
use crate::cluster::Cluster;

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";

/// Makes a new server the parent's only DNS pod.
fn move_dns_pod(parent: &Cluster, address: &str, answer: &'static str) -> Upstream {
    let pod = Upstream::on_new_address(address, 1053, answer);
    let ports = json!([{"name": "dns", "port": 1053, "protocol": "UDP"}]);
    let change = json!({"ports": ports, "endpoints": [{"addresses": [address]}]});
    parent.request("PATCH", &format!("{SLICES}/dns"), &change);
    pod
}

#[test]
#[ignore = "needs root, nft, talosctl, etcd, kube-apiserver and kubectl"]
fn a_node_resolves_the_parents_names_while_its_dns_address_is_shadowed() {
    in_namespace(|| {
        let mut parent = Cluster::start();
        let sandbox = Sandbox::new();
        let patch = parent_patch(&sandbox, &parent_kubeconfig(&parent), "10.96.0.10").success();
        let [old, new] = [shipped_text(PATCH), patch_1_14_without_installer()].map(|form| {
            let config = generate(&sandbox, "-t worker", &[&form, &patch.stdout]);
            validate(&sandbox).success();
            config
        });
        assert_eq!(
            of_kind(&old, "ExtensionServiceConfig"),
            of_kind(&new, "ExtensionServiceConfig")
        );

        // The node boots while the API server is away, and before anything shadows the address.
        let _first = move_dns_pod(&parent, "10.244.3.7", "10.96.7.1");
        let _service = Upstream::on_new_address("10.96.0.10", 53, "10.96.7.9");
        parent.stop_api_server();
        let _router = enter_pod();
        let daemon = boot(&new);
        let node = client(RESOLVER);
        assert_eq!(node.lookup("boot.storage.svc.cluster.local").ips(), ["10.96.7.9"]);

        nft(&format!(
            "table ip proxy {{ chain output {{ type nat hook output priority -100; \
             ip daddr 10.96.0.10 meta l4proto {{ tcp, udp }} th dport 53 dnat to {RESOLVER}; }}; }}"
        ));
        parent.start_api_server();
        daemon.wait_for_state(".", "10.244.3.7:1053", "healthy");
        for name in ["nfs.storage.svc.cluster.local", "nfs.storage.svc.cozy.local", "a.example"] {
            assert_eq!(node.lookup(name).ips(), ["10.96.7.1"], "{name}");
        }

        let _second = move_dns_pod(&parent, "10.244.4.9", "10.96.7.2");
        node.wait_for_answer("storage.svc.cluster.local", "10.96.7.2");
    });
}

/// The Corefile that CoreDNS's chart makes of a server's plugins, less the one for a tenant's API.
fn corefile(server: &Value) -> String {
    let plugins = server["plugins"].as_array().unwrap().iter();
    let lines = plugins.filter(|plugin| plugin["name"] != "kubernetes").map(|plugin| {
        let text = |key: &str| plugin[key].as_str().unwrap_or_default();
        let block = plugin["configBlock"].as_str().map(|block| format!("{{\n{block}\n}}"));
        format!("{} {} {}\n", text("name"), text("parameters"), block.unwrap_or_default())
    });
    format!(".:{} {{\nbind 127.0.0.1\n{}}}\n", server["port"], lines.collect::<String>())
}

#[test]
#[ignore = "needs root, coredns, etcd, kube-apiserver and kubectl"]
fn cozystacks_coredns_follows_the_parents_pods_through_the_sidecar() {
    in_namespace(|| {
        let parent = Cluster::start();
        let kubeconfig = parent_kubeconfig(&parent);
        let _first = move_dns_pod(&parent, "10.244.3.7", "10.95.7.1");
        let _router = enter_pod();
        let values = documents("talos/cozystack-values.yaml");
        let chart = &values[0]["addons"]["coredns"]["valuesOverride"]["coredns"];
        let sidecar = &chart["extraContainers"][0];
        let secret = sidecar["volumeMounts"][0]["mountPath"].as_str().unwrap();
        write(&format!("{secret}/kubeconfig"), &kubeconfig);

        let _sidecar = Daemon::arguments(&words(&sidecar["args"])).start();
        let coredns = CoreDns::start_in(Sandbox::new(), 53, &corefile(&chart["servers"][0]));
        coredns.udp().wait_for_answer("storage.svc.cozy.local", "10.95.7.1");
        let _second = move_dns_pod(&parent, "10.244.4.9", "10.95.7.2");
        coredns.udp().wait_for_answer("storage.svc.cozy.local", "10.95.7.2");
    });
}
