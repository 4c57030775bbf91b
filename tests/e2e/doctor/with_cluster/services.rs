//! The DNS Service, and reaching the cluster at all.

use serde_json::json;

use super::objects::*;
use super::*;

const KUBE_DNS: &str = "kube-system/kube-dns";

pub fn a_taken_address_is_freed_by_the_fix(cluster: &Cluster) {
    let host = Host::k3s_in(cluster);
    let empty = host.offline(&[]);
    empty.passes("dns-ip-taken");
    empty.finds("error", "dns-no-endpoints", &["no Service has", "10.43.0.10"]);

    service(cluster, "default/web", "10.43.0.10");
    endpoint(cluster, "default/web", true);
    let fix = host.offline(&[]).finds("error", "dns-ip-taken", &["default/web", "10.43.0.10"]);
    // With nothing but a kubeconfig, the address is the tenth of the service range.
    let laptop = Host::plain().joined(cluster, "/admin");
    laptop.offline(&["--kubeconfig", "host/admin"]).finds(
        "error",
        "dns-ip-taken",
        &["default/web"],
    );

    host.run_fix(&fix);
    assert!(host.sandbox.read("default.web.yaml").contains("clusterIP: 10.43.0.10"));
    host.offline(&[]).passes("dns-ip-taken");
    assert!(try_service(cluster, "default/web", "10.43.0.10").unwrap_err().contains("reserved"));
    let kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings";
    cluster.kubectl(&["delete", kinds, "--all"]);
    wait_for("the policy to lapse", || try_service(cluster, "default/web", "10.43.0.10").ok());
    delete(cluster, "services", "default/web");
}

pub fn a_dns_service_by_another_name(cluster: &Cluster) {
    let host = Host::rke2().joined(cluster, "/etc/rancher/rke2/rke2.yaml");
    for name in ["kube-system/rke2-coredns-rke2-coredns", "default/resolver"] {
        dns_service(cluster, name, "10.43.0.10");
        endpoint(cluster, name, true);
        let report = host.offline(&[]);
        report.is_clean();
        report.passes("dns-ip-taken");
        host.run("reserve", &[]).success().says(&format!("for {name}"));
        delete(cluster, "services", name);
    }

    // It answers DNS, but keeps the cluster's own pods from getting their Service.
    dns_service(cluster, "default/resolver", "10.43.0.10");
    pod(cluster, "kube-system/coredns-1", "node-1", json!({}));
    host.offline(&[]).finds("error", "dns-ip-taken", &["default/resolver"]);
    delete(cluster, "services", "default/resolver");
    delete(cluster, "pods", "kube-system/coredns-1");
}

pub fn the_dns_service_loses_its_endpoints(cluster: &Cluster) {
    let (host, id) = (Host::k3s_in(cluster), "dns-no-endpoints");
    dns_service(cluster, KUBE_DNS, "10.43.0.10");
    host.offline(&[]).finds("error", id, &[KUBE_DNS, "no pod matches"]);

    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let crashing = json!({"containerStatuses": [{"name": "main", "state": state}]});
    pod(cluster, "kube-system/coredns-1", "node-1", crashing);
    endpoint(cluster, KUBE_DNS, false);
    let report = host.offline(&[]);
    let fix = report.finds("error", id, &["coredns-1 is CrashLoopBackOff"]);
    assert!(fix.contains("logs --previous"), "{fix}");
    report.passes("dns-ip-taken");

    endpoint(cluster, KUBE_DNS, true);
    host.offline(&[]).passes(id);
}

pub fn the_dns_service_lacks_its_port(cluster: &Cluster) {
    let (host, id) = (Host::k3s_in(cluster), "dns-no-endpoints");
    for (field, wrong, right) in [("port", "5353", "53"), ("protocol", "TCP", "UDP")] {
        let edit =
            |from, to| format!("export EDITOR=\"sed -i 's/ {field}: {from}$/ {field}: {to}/'\"");
        let service = "kubectl -n kube-system edit service kube-dns --kubeconfig";
        host.run_fix(&format!("{}; {service} host{K3S_KUBECONFIG}", edit(right, wrong)));
        let fix = host.offline(&[]).finds("error", id, &[KUBE_DNS, "lacks UDP port 53"]);
        host.run_fix(&format!("{}; {fix}", edit(wrong, right)));
        host.offline(&[]).passes(id);
    }
}

pub fn the_kubeconfig_is_found_as_kubectl_finds_it(cluster: &Cluster) {
    let mut admin: serde_json::Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    let home = Host::k3s().with(K3S_KUBECONFIG, "not: [this one");
    home.sandbox.write(".kube/config", admin.to_string());
    home.offline(&[]).passes("dns-ip-taken");

    let split = Host::k3s();
    split.sandbox.write("users", json!({"users": admin["users"].take()}).to_string());
    admin["users"] = json!([]);
    split.sandbox.write("rest", admin.to_string());
    let mut command = split.sandbox.command(UNLOOP);
    command
        .args(["doctor", "--root=host", "--offline", "--json"])
        .env("KUBECONFIG", "no:users:rest");
    Report::of(run(&mut command)).passes("dns-ip-taken");

    let microk8s = "/var/snap/microk8s/current/credentials/client.config";
    Host::plain().joined(cluster, microk8s).offline(&[]).passes("dns-ip-taken");
}

pub fn a_missing_permission_is_named(cluster: &Cluster) {
    let nobody = cluster.account_kubeconfig("default", "nobody");
    let nobody = nobody.to_str().unwrap();
    let report = Host::k3s().offline(&["--kubeconfig", nobody, "--parent-kubeconfig", nobody]);
    report.is_clean();
    report.skips("dns-ip-taken", "cannot list resource \"services\"");
    report.skips("cidr-overlap", "list servicecidrs");
    let suggest = Sandbox::new().run(&["cidr", "suggest", "--parent-kubeconfig", nobody]);
    suggest.expect_code(1).says("forbidden");
}

pub fn the_kubelet_and_the_service_differ(cluster: &Cluster) {
    let host = Host::k3s_in(cluster).with(K3S_CONFIG, "kubelet-arg: [cluster-dns=10.43.0.11]\n");
    let evidence = ["10.43.0.11", "kube-system/kube-dns is at 10.43.0.10"];
    host.offline(&[]).finds("error", "dns-no-endpoints", &evidence);
}
