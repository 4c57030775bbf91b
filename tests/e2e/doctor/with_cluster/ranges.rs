//! A cluster's ranges, as its API server reports them.

use serde_json::json;

use super::objects::*;
use super::*;

pub fn a_tenant_and_its_parent(parent: &Cluster) {
    let kubeconfig = parent.kubeconfig();
    let flag = ["--parent-kubeconfig", kubeconfig.to_str().unwrap()];
    let report = Host::k3s().offline(&flag);
    report.finds("error", "cidr-overlap", &["service range 10.43.0.0/16 (ServiceCIDR kubernetes)"]);
    report.finds("error", "cidr-overlap", &["pod range 10.42.0.0/24 (the slice of node node-1)"]);

    let suggest = ["cidr", "suggest", "--json", "--within", "10.42.0.0/15", "--pod-prefix", "20"];
    Sandbox::new().run(&suggest).success();
    Sandbox::new().run(&[&suggest[..], &flag].concat()).expect_code(1).says("out of address space");

    let tenant = &Sandbox::new().run(&[&suggest[..3], &flag].concat()).success().json()[0];
    let config = json!({
        "cluster-cidr": tenant["pod_cidr"],
        "service-cidr": tenant["service_cidr"],
        "cluster-dns": tenant["dns_ip"],
        "node-ip": "10.42.0.9",
    });
    let report = Host::k3s().with(K3S_CONFIG, &config.to_string()).offline(&flag);
    report.is_clean();
    report.passes("cidr-overlap");

    node(parent, "node-2", "10.43.200.1", "10.42.1.0/24");
    Host::k3s_in(parent).offline(&[]).finds(
        "error",
        "cidr-overlap",
        &["10.43.200.1 (node node-2)"],
    );
}

pub fn kubeadm_keeps_its_settings_in_the_cluster(cluster: &Cluster) {
    let networking = "networking:\n  podSubnet: 10.244.0.0/16\n";
    config_map(cluster, "kubeadm-config", json!({"ClusterConfiguration": networking}));
    config_map(cluster, "kubelet-config", json!({"kubelet": "clusterDNS:\n- 10.244.0.3\n"}));
    let report = Host::plain().joined(cluster, "/admin").offline(&["--kubeconfig", "host/admin"]);
    let evidence = ["10.244.0.3 (ConfigMap kubelet-config)", "pod address"];
    let fix = report.finds("error", "dns-ip-outside-service-cidr", &evidence);
    assert!(fix.contains("edit configmap kubelet-config") && fix.ends_with("10.43.0.10"), "{fix}");
}

pub fn kubeadms_settings_cannot_be_parsed(cluster: &Cluster) {
    // This node's own files have every setting, so no check needs the ConfigMaps.
    let host = Host::kubeadm().joined(cluster, "/etc/kubernetes/admin.conf");
    for (name, key) in [("kubeadm-config", "ClusterConfiguration"), ("kubelet-config", "kubelet")] {
        config_map(cluster, name, json!({key: "kind: [unclosed"}));
        let fix = host.offline(&[]).finds("error", "unreadable-input", &[name, "not valid YAML"]);
        host.run_fix(&format!("export EDITOR='sed -i s/.unclosed/closed/'; {fix}"));
        host.offline(&[]).lacks("unreadable-input");
    }
}
