//! CoreDNS's ConfigMaps and pods.

use serde_json::json;

use super::objects::*;
use super::*;

const MANIFEST: &str = "/var/lib/rancher/k3s/server/manifests/coredns.yaml";
const FORWARD: &str = "    forward . /etc/resolv.conf\n";
const IMPORT: &str = "    import /etc/coredns/custom/*.override\n";

fn corefile(directives: &str) -> String {
    format!(
        ".:53 {{\n    errors\n{directives}    cache 30\n}}\nimport /etc/coredns/custom/*.server\n"
    )
}

fn set_corefile(cluster: &Cluster, directives: &str) {
    config_map(cluster, "coredns", json!({"Corefile": corefile(directives), "NodeHosts": "any"}));
}

fn stock(cluster: &Cluster) -> Host {
    let directives = [FORWARD, IMPORT].concat();
    set_corefile(cluster, &directives);
    let packaged = json!({"kind": "ConfigMap", "data": {"Corefile": corefile(&directives)}});
    Host::k3s_in(cluster).with(MANIFEST, &format!("kind: ServiceAccount\n---\n{packaged}\n"))
}

pub fn a_stock_cluster_has_no_findings(cluster: &Cluster) {
    let host = stock(cluster);
    let versions = || {
        let kinds = "services,configmaps,validatingadmissionpolicies,ipaddresses";
        let versions = "jsonpath={.items[*].metadata.resourceVersion}";
        cluster.kubectl(&["get", kinds, "-A", "-o", versions])
    };
    let before = versions();
    let report = host.offline(&[]);
    report.is_clean();
    let skipped = Vec::from_iter(report.list("skipped").iter().map(|skipped| &skipped["id"]));
    let online = ["upstream-unreachable", "unreachable-from-pods", "cluster-dns-fails"];
    assert_eq!(
        skipped,
        [&["loop"], &online[..], &["upstreams-disagree", "name-not-found"]].concat()
    );
    assert_eq!(versions(), before);
}

pub fn an_edit_that_k3s_will_undo(cluster: &Cluster) {
    let (host, id) = (stock(cluster), "corefile-edit-will-revert");
    set_corefile(cluster, &format!("# a remark\n\n\tforward  .  /etc/resolv.conf\n{IMPORT}"));
    host.offline(&[]).passes(id);

    set_corefile(cluster, &format!("    forward . 192.0.2.1 $(id)\n{IMPORT}"));
    let evidence = ["adds `forward . 192.0.2.1", "lacks `forward . /etc/resolv.conf`", MANIFEST];
    let fix = host.offline(&[]).finds("warning", id, &evidence);
    let start = "sudo unloop install k3s && sudo unloop override set 192.0.2.1 '$(id)'";
    assert!(fix.starts_with(&format!("{start} && sudo systemctl restart k3s && ")), "{fix}");

    host.with(&format!("{MANIFEST}.skip"), "").offline(&[]).passes(id);
}

pub fn forwards_in_coredns_custom(cluster: &Cluster) {
    let (host, id) = (stock(cluster), "forward-shadowed");
    let custom = json!({
        "all.override": "log\nforward . 192.0.2.1\n",
        "corp.override": "forward corp.test 192.0.2.2 {\n  prefer_udp\n}\n",
        "lab.server": "lab.test:53 {\n  forward . 192.0.2.3\n}\n",
    });
    config_map(cluster, "coredns-custom", custom);
    let report = host.offline(&[]);
    let fix = report.finds("warning", id, &["all.override:2", "ConfigMap coredns, Corefile:3"]);
    assert!(fix.contains("override set 192.0.2.1 &&"), "{fix}");
    let fix = report.finds("warning", id, &["corp.override:1"]);
    assert!(fix.contains("override set --zone corp.test. 192.0.2.2 &&"), "{fix}");
    assert_eq!(report.list("findings").len(), 2);

    config_map(cluster, "coredns-custom", json!({"corp.override": "forward corp.test 192.0.2.2"}));
    set_corefile(
        cluster,
        &format!("forward . /etc/resolv.conf {{\nexcept corp.test\n}}\n{IMPORT}"),
    );
    host.offline(&[]).passes(id);

    // Newer releases of k3s import first.
    config_map(cluster, "coredns-custom", json!({"all.override": "forward . 192.0.2.1"}));
    set_corefile(cluster, &[IMPORT, FORWARD].concat());
    host.offline(&[]).passes(id);
    delete(cluster, "configmaps", "kube-system/coredns-custom");
}

pub fn coredns_does_not_use_unloop_yet(cluster: &Cluster) {
    let (host, id) = (stock(cluster).with_unloop(), "override-not-in-effect");
    let start = |node, year| {
        let status = json!({"phase": "Running", "startTime": format!("{year}-01-01T00:00:00Z")});
        pod(cluster, "kube-system/coredns-1", node, status);
    };
    start("node-1", 2020);
    host.offline(&[]).finds("warning", id, &["coredns-1 started before", UNLOOP_RESOLV_CONF]);
    start("node-2", 2200);
    host.offline(&[]).finds("warning", id, &["runs on node node-2"]);
    start("node-1", 2200);
    host.offline(&[]).passes(id);

    set_corefile(cluster, "forward . 192.0.2.1\n");
    host.offline(&[]).finds("warning", id, &["goes around unloop", "192.0.2.1"]);
    set_corefile(cluster, FORWARD);
}

pub fn a_corefile_that_cannot_be_parsed(cluster: &Cluster) {
    let host = stock(cluster);
    config_map(cluster, "coredns-custom", json!({"lab.server": "lab.test:53 {\n"}));
    let fix = host.offline(&[]).finds("error", "unreadable-input", &["lab.server"]);
    assert!(fix.ends_with("edit configmap coredns-custom"), "{fix}");
    delete(cluster, "configmaps", "kube-system/coredns-custom");
}

pub fn the_tenant_fault_with_upstreams_from_a_config_map(cluster: &Cluster) {
    let (id, tenant) = ("resolver-in-service-cidr", "nameserver 10.43.0.10\n");
    let host = stock(cluster).with(RESOLVED, tenant).with(&format!("{MANIFEST}.skip"), "");
    set_corefile(cluster, "forward . 192.0.2.1\n");
    host.offline(&[]).finds("info", id, &["the node's own nameserver"]);
    set_corefile(cluster, "forward . 10.43.0.10\n");
    host.offline(&[]).finds("error", id, &["ConfigMap coredns, Corefile:3"]);

    let volume = |name, config_map| json!({"name": name, "configMap": {"name": config_map}});
    let volumes = [volume("config-volume", "own"), volume("unloop-override", "unloop-override")];
    config_map(cluster, "own", json!({"Corefile": corefile("forward . 127.0.0.1:5353\n")}));
    pod_with(cluster, "kube-system/coredns-1", json!({"volumes": volumes}), json!({}));
    let fix = host.offline(&[]).finds("error", id, &["cluster DNS inherits"]);
    let shell = ["-c", &fix.replace("NAMESERVER", "192.0.2.53").replace("sudo ", "")];
    run(host.sandbox.command("sh").args(shell)).success();
    let report = host.offline(&[]);
    report.finds("info", id, &["the node's own nameserver"]);
    assert_eq!(report.list("findings").len(), 1);

    config_map(cluster, "unloop-override", json!({"upstreams.conf": "fallback 192.0.2.53"}));
    host.offline(&[]).finds("warning", id, &["unloop has others"]);
    config_map(cluster, "unloop-override", json!({"upstreams.conf": "nameserver nonsense"}));
    host.offline(&[]).finds("error", "unreadable-input", &["ConfigMap unloop-override"]);
    pod(cluster, "kube-system/coredns-1", "node-1", json!({}));
    set_corefile(cluster, FORWARD);
}
