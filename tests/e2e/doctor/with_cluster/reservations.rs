//! `unloop reserve`, in ranges so small that the DNS address is soon allocated at random.

use serde_json::{Value, json};

use super::objects::*;
use super::*;

const DNS: &str = "10.43.0.10";

/// The addresses that Services get when they keep asking. A /28 has 13 to give.
fn exhaust(cluster: &Cluster) -> Vec<String> {
    (0..150).filter_map(|n| try_service(cluster, &format!("default/s{n}"), "").ok()).collect()
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
fn the_policy_keeps_the_address_for_the_dns_service() {
    let cluster = &start("10.43.0.0/28,fd00:43::/112", &[]);
    let host = Host::k3s_in(cluster).with(K3S_CONFIG, "service-cidr: 10.43.0.0/28,fd00:43::/112");
    let fix = host.offline(&[]).finds("warning", "dns-ip-unprotected", &[DNS, "no static band"]);
    host.run("reserve", &["--ip", "10.43.0.53"]).expect_code(1).says("outside the service range");

    let manifest = host.run("reserve", &[]).success().says("ValidatingAdmissionPolicy").stdout;
    cluster.try_kubectl(&["apply", "--dry-run=server", "-f", "-"], &manifest).unwrap();

    // A Service that already has the address is named, is not deleted, and can still be edited.
    service(cluster, "default/early", DNS);
    let held = host.run("reserve", &["--apply"]).expect_code(1);
    held.says("Service default/early holds 10.43.0.10").says("delete service early");
    let label = json!({"metadata": {"labels": {"still": "editable"}}});
    cluster.request("PATCH", "/api/v1/namespaces/default/services/early", &label);
    delete(cluster, "services", "default/early");

    for address in [DNS, "fd00:43::a"] {
        assert!(try_service(cluster, "default/late", address).unwrap_err().contains("reserved"));
    }
    let given = exhaust(cluster);
    assert!(given.len() == 12 && !given.contains(&DNS.to_owned()), "{given:?}");
    dns_service(cluster, "kube-system/kube-dns", DNS);
    host.run_fix(&fix);
    host.offline(&[]).passes("dns-ip-unprotected");
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
fn a_cluster_without_policies_gets_the_placeholder() {
    let flags = [
        "--emulated-version=1.32",
        "--feature-gates=MultiCIDRServiceAllocator=false",
        "--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false,\
         admissionregistration.k8s.io/v1/validatingadmissionpolicybindings=false",
        "--disable-admission-plugins=ValidatingAdmissionPolicy",
    ];
    let cluster = &start("10.43.0.0/28,fd00:43::/112", &flags);
    let host = Host::plain().joined(cluster, K3S_KUBECONFIG);
    // This cluster has no ServiceCIDRs either, so its ranges come from a dry run's error message.
    let report = host.offline(&["--parent-cidr", "fd00::/16"]);
    report.finds("warning", "dns-ip-unprotected", &["10.43.0.0/28 (reported by the API server)"]);
    report.finds("error", "cidr-overlap", &["fd00:43::/112"]);
    host.run("reserve", &["--apply", "--method=policy"])
        .expect_code(1)
        .says("no admission policies");

    service(cluster, "default/early", DNS);
    host.run("reserve", &["--apply"]).expect_code(1).says("Service default/early holds");
    delete(cluster, "services", "default/early");

    let manifest = host.run("reserve", &["--ip", "10.43.0.10,fd00:43::a"]).success().stdout;
    cluster.try_kubectl(&["apply", "--dry-run=server", "-f", "-"], &manifest).unwrap();
    for _ in 0..2 {
        let applied = host.run("reserve", &["--apply", "--json"]).success().json();
        assert_eq!((&applied["method"], &applied["ips"]), (&json!("placeholder"), &json!([DNS])));
    }
    host.run("reserve", &["--apply", "--ip", "10.43.0.9"]).expect_code(1).says("cannot be changed");
    assert!(!exhaust(cluster).contains(&DNS.to_owned()));

    let ports = json!([
        {"name": "dns", "port": 53, "protocol": "UDP"},
        {"name": "dns-tcp", "port": 53, "protocol": "TCP"},
        {"name": "metrics", "port": 9153, "protocol": "TCP"},
    ]);
    let metadata = json!({"namespace": "kube-system", "name": "kube-dns"});
    let spec = json!({"clusterIP": DNS, "ports": ports});
    let real = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    cluster.apply(&real.to_string());
    let path = "/api/v1/namespaces/kube-system/services/kube-dns";
    let adopted = cluster.request("GET", path, &Value::Null);
    assert_eq!(adopted["spec"]["ports"].as_array().unwrap().len(), 3);
}
