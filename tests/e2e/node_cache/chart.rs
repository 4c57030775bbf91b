//! The Helm chart, with the real helm and a real API server. `.ci/node chart` runs its pods.

use serde_json::{Value, json};

use super::*;
use crate::cluster::{Cluster, Options};

const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/unloop";
const SYSTEM: &str = "/api/v1/namespaces/kube-system";

/// `CHART` stands for the chart's path.
fn helm(sandbox: &Sandbox, cluster: Option<&Cluster>, words: &str) -> CommandOutput {
    let chart = repository_path("config/helm/unloop");
    let mut command = sandbox.command("helm");
    command.args(words.split(' ').map(|word| word.replace("CHART", chart.to_str().unwrap())));
    run(command.envs(cluster.map(|it| ("KUBECONFIG", it.kubeconfig()))))
}

fn template(flags: &str) -> CommandOutput {
    helm(&Sandbox::new(), None, format!("template unloop CHART -n kube-system {flags}").trim())
}

fn of_kind(manifests: &str, kind: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
    all.into_iter().filter(|it| it["kind"] == kind).collect()
}

#[test]
#[ignore = "needs helm"]
fn values_are_checked_and_monitoring_is_optional() {
    let base = "--set clusterDNS.addresses={10.43.0.10}";
    for (flags, cause) in [
        ("", "no DNS Service was found"),
        ("--set clusterDNS.intercept=false", "localAddresses must have an address"),
        ("--set localAddresses={169.254.20.300}", "localAddresses"),
        ("--set clusterDns.domain=a", "clusterDns"),
        ("--set clusterDNS.domain=a}b", "domain"),
        (&format!("{base} -n default"), "add -n kube-system"),
    ] {
        template(flags).expect_code(1).says(cause);
    }
    let plain = template(base).success().stdout;
    assert!(plain.contains(concat!("unloop:", env!("CARGO_PKG_VERSION"))));
    assert!(!plain.contains("monitoring.coreos.com") && !plain.contains("dashboard"));

    let switches = "podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true";
    let full = template(&format!("{base},{switches},cache.capacity=2000000")).success().stdout;
    let rules: Value =
        serde_saphyr::from_str(&repository_text("config/monitoring/alerts.yml")).unwrap();
    assert_eq!(of_kind(&full, "PrometheusRule")[0]["spec"], rules);
    assert_eq!(of_kind(&full, "PodMonitor").len(), 1);
    let data = |key| of_kind(&full, "ConfigMap").iter().find_map(|it| it["data"].get(key).cloned());
    assert_eq!(data("unloop.json").unwrap(), repository_text("config/monitoring/dashboard.json"));
    let sandbox = Sandbox::new();
    sandbox.write("Corefile", data("Corefile.base").unwrap().as_str().unwrap());
    let checked = run(sandbox.command(UNLOOP).arg("check").env("NODE_IP", "192.0.2.1"));
    assert_eq!(checked.success().says("as a template").stderr, "");
}

#[test]
#[ignore = "needs helm"]
fn the_file_for_k3s_holds_the_chart_and_the_values() {
    let sandbox = Sandbox::new();
    sandbox.write("ours.yaml", "# Ours.\nclusterDNS:\n  addresses: [10.43.0.10]\n");
    let script = repository_path("config/helm/manifest");
    let print = |files: &[&str]| run(sandbox.command(script.to_str().unwrap()).args(files));
    print(&["missing.yaml"]).says("missing.yaml").expect_code(2);
    assert_eq!(of_kind(&print(&[]).success().stdout, "HelmChart").len(), 1);

    // The controller unpacks both, and adds values under `global`.
    let spec = of_kind(&print(&["ours.yaml"]).success().stdout, "HelmChart")[0]["spec"].take();
    let archive = data_encoding::BASE64.decode(spec["chartContent"].as_str().unwrap().as_bytes());
    sandbox.write("chart.tgz", archive.unwrap());
    sandbox.write("values.yaml", spec["valuesContent"].as_str().unwrap());
    let namespace = spec["targetNamespace"].as_str().unwrap();
    let words = format!("template unloop chart.tgz -f values.yaml -n {namespace} --set global.a=b");
    helm(&sandbox, None, &words).success().says("-localip=10.43.0.10");
}

#[test]
#[ignore = "needs helm, etcd, kube-apiserver and kubectl"]
fn the_chart_finds_cluster_dns_and_removes_all_that_it_made() {
    let service_range = "10.43.0.0/16,fd00:43::/112";
    let (cluster, sandbox) =
        (Cluster::start_with(Options { service_range, ..Options::default() }), Sandbox::new());
    let helm = |words: &str| helm(&sandbox, Some(&cluster), &format!("{words} -n kube-system"));
    let create =
        |kind: &str, object: Value| cluster.request("POST", &format!("{SYSTEM}/{kind}"), &object);
    let get = |path: &str| cluster.request("GET", path, &Value::Null);
    let port = |name, protocol| json!({"name": name, "port": 53, "protocol": protocol, "targetPort": name});
    let spec = json!({
        "clusterIPs": ["10.43.0.10", "fd00:43::a"], "clusterIP": "10.43.0.10", "ipFamilyPolicy": "RequireDualStack",
        "selector": {"app": "own-dns"},
        "ports": [port("udp-53", "UDP"), port("tcp-53", "TCP")],
    });
    create(
        "services",
        json!({"metadata": {"name": "own-dns", "labels": {"k8s-app": "kube-dns"}}, "spec": spec}),
    );
    let corefile =
        ".:53 {\n  # kubernetes old.local\n  kubernetes in-addr.arpa Tenant.internal. {\n}\n}";
    create("configmaps", json!({"metadata": {"name": "coredns"}, "data": {"Corefile": corefile}}));
    create(
        "configmaps",
        json!({"metadata": {"name": "kube-proxy"}, "data": {"config.conf": "mode: ipvs\n"}}),
    );
    helm("install unloop CHART").expect_code(1).says("IPVS mode");
    cluster.request("DELETE", &format!("{SYSTEM}/configmaps/kube-proxy"), &Value::Null);

    let kinds = "configmaps,daemonsets,roles,rolebindings,secrets,serviceaccounts,services";
    let columns = "custom-columns=:.metadata.name,:.metadata.resourceVersion";
    let objects = || cluster.kubectl(&["get", "-n", "kube-system", kinds, "-o", columns]);
    let before = objects();
    helm("install unloop CHART").success();
    let container = get(DAEMON_SET)["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!(container["args"][0], "-localip=10.43.0.10,fd00:43::a");
    let upstream = get(&format!("{SYSTEM}/services/unloop-upstream"))["spec"].take();
    assert_eq!(upstream["selector"], json!({"app": "own-dns"}));
    assert_eq!([0, 1].map(|n| &upstream["ports"][n]["targetPort"]), ["tcp-53", "udp-53"]);
    let ours =
        get(&format!("{SYSTEM}/configmaps/unloop-node-cache"))["data"]["Corefile.base"].take();
    assert!(ours.as_str().unwrap().contains("\ntenant.internal {\n"), "{ours}");

    let may = |words: &str| {
        let words = format!(
            "auth can-i {words} -n kube-system --as system:serviceaccount:kube-system:unloop"
        );
        cluster.try_kubectl(&Vec::from_iter(words.split(' ')), "").is_ok()
    };
    let asked =
        ["watch configmap/unloop-override", "list configmaps", "update configmap/unloop-override"];
    assert_eq!(asked.map(may), [true, false, false]);

    helm("uninstall unloop").success();
    assert_eq!(objects(), before);
}
