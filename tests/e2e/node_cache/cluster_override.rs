//! `--cluster` and `--follow-cluster`, against a real API server.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::cluster::Cluster;

const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/unloop-override";
const PODS: &str = "/api/v1/namespaces/kube-system/pods";
/// The API server fetches nothing from a pod on a loopback address.
const NODE: &str = "10.200.1.1";

/// Runs a command with `--cluster`, as the administrator.
fn unloop(cluster: &Cluster, words: &str) -> CommandOutput {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(UNLOOP);
    run(command
        .args(words.split(' '))
        .args(["--cluster", "--kubeconfig"])
        .arg(cluster.kubeconfig()))
}

fn stored(cluster: &Cluster) -> Value {
    cluster.request("GET", CONFIG_MAP, &Value::Null)
}

fn edit_by_hand(cluster: &Cluster, text: &str) {
    cluster.request("PATCH", CONFIG_MAP, &json!({"data": {"upstreams.conf": text}}));
}

fn follower(kubeconfig: &Path, upstream: &Upstream) -> (Daemon, SocketAddr) {
    let metrics = SocketAddr::new(NODE.parse().unwrap(), free_port());
    let daemon = Daemon::block(&format!("prometheus {metrics}\ncache\nforward . {upstream}"))
        .args(&["--follow-cluster", kubeconfig.to_str().unwrap()]);
    (daemon.start(), metrics)
}

/// Does what the scheduler and a kubelet would.
fn add_node(cluster: &Cluster, node: &str, metrics: Option<SocketAddr>) {
    cluster.request("POST", "/api/v1/nodes", &json!({"metadata": {"name": node}}));
    let Some(metrics) = metrics else { return };
    let metadata = json!({
        "name": node,
        "labels": {"app.kubernetes.io/name": "unloop", "app.kubernetes.io/component": "node-cache"},
        "annotations": {"prometheus.io/port": metrics.port().to_string()},
    });
    let containers = json!([{"name": "unloop", "image": "unloop"}]);
    let spec = json!({"nodeName": node, "serviceAccountName": "unloop-follower", "containers": containers});
    cluster.request("POST", PODS, &json!({"metadata": metadata, "spec": spec}));
    let status = json!({"status": {"phase": "Running", "podIP": NODE, "podIPs": [{"ip": NODE}]}});
    cluster.request("PATCH", &format!("{PODS}/{node}/status"), &status);
}

#[test]
fn a_kubeconfig_without_cluster_is_a_usage_error() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&["override", "set", "--kubeconfig", "k", "127.0.0.1:1"])
        .expect_code(2)
        .says("--cluster");
    assert!(!sandbox.override_file().exists());
    sandbox.run(&["status", "--cluster", "--kubeconfig", "k"]).expect_code(1).says("cannot use k");
}

#[test]
#[ignore = "needs root, etcd, kube-apiserver and kubectl"]
fn one_command_changes_every_node() {
    in_namespace(|| {
        ip(&format!("address add {NODE}/32 dev lo"));
        let mut cluster = Cluster::start();
        let access = repository_path("config/kubernetes/override-access");
        cluster.kubectl(&["apply", "-k", access.to_str().unwrap()]);
        let kubeconfig = cluster.account_kubeconfig("kube-system", "unloop-follower");
        let [default, shared, own] =
            ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(Upstream::answering);
        let [(mut first, first_metrics), (second, second_metrics)] =
            [(); 2].map(|()| follower(&kubeconfig, &default));
        unloop(&cluster, "status").expect_code(1).says("install the Helm chart");
        add_node(&cluster, "first", Some(first_metrics));
        add_node(&cluster, "second", Some(second_metrics));
        add_node(&cluster, "third", None);
        unloop(&cluster, "override unset").success().says("Nothing to change");
        unloop(&cluster, "override show").success().says("No override is set");
        assert_eq!(first.lookup("cached.test").ips(), ["192.0.2.1"]);

        unloop(&cluster, &format!("override set {shared}")).success().says("Updated");
        second.wait_for_answer("test", "192.0.2.2");
        first.wait_for_answer("test", "192.0.2.2");
        assert_eq!(first.lookup("cached.test").ips(), ["192.0.2.2"]);
        assert_eq!(first.upstream_row(".", &shared)["source"], "configmap/unloop-override:1");

        // A node's own file wins for the zones that it names, and for no others.
        for zone in ["a.test", "b.test"] {
            unloop(&cluster, &format!("override set --zone {zone} {default}")).success();
        }
        let set = second.run(&["override", "set", "--zone", "a.test", &own.to_string()]);
        assert_eq!(set.success().stderr, "");
        second.wait_for_answer("b.test", "192.0.2.1");
        second.wait_for_answer("a.test", "192.0.2.3");
        assert_eq!(second.upstream_row("a.test.", &own)["source"], "upstreams.conf:1");

        check_status(&cluster, &second);
        check_concurrent_edits(&cluster);
        check_bad_input(&cluster, &first);

        // A start with a broken ConfigMap, and then one with no API server.
        first.restart();
        wait_for_warning(&first, "last good override is in force: configmap/unloop-override:2");
        assert_eq!(first.lookup("again.test").ips(), ["192.0.2.2"]);
        cluster.stop_api_server();
        first.restart();
        assert_eq!(first.lookup("offline.test").ips(), ["192.0.2.2"]);
        wait_for_warning(&first, "cannot list configmaps");

        cluster.start_api_server();
        cluster.request("DELETE", CONFIG_MAP, &Value::Null);
        first.wait_for_answer("test", "192.0.2.1");
    });
}

fn check_status(cluster: &Cluster, second: &Daemon) {
    second.edit_override(&format!("set --no-check --zone loop.test {second}"));
    unloop(cluster, &format!("override set --no-check --zone all.test {second}")).success();
    let fix = |zone| second.wait_for_state(zone, second, "looping")["loop"]["fix"].take();
    assert_eq!(fix("loop.test."), "unloop override set --zone loop.test ADDRESS");
    assert_eq!(fix("all.test."), "unloop override set --cluster --zone all.test ADDRESS");
    let report = wait_for("every node to be current", || {
        Some(unloop(cluster, "status --json")).filter(|it| it.code == 0)
    });
    let nodes = report.json()["nodes"].take();
    let column =
        |name| Value::from_iter(nodes.as_array().unwrap().iter().map(|it| it[name].clone()));
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(column("node"), json!(["first", "second", "third"]));
    assert_eq!(column("version"), json!([version, version, null]));
    assert_eq!(column("has_current_override"), json!([true, true, false]));
    assert_eq!(column("has_own_override"), json!([false, true, false]));
    unloop(cluster, "status")
        .success()
        .says("current, and its own")
        .says(&format!("{second} for loop.test."))
        .says("no pod");

    add_node(cluster, "silent", Some(SocketAddr::new(NODE.parse().unwrap(), free_port())));
    unloop(cluster, "status").expect_code(1).says("silent: the API server gets no metrics");
    cluster.request("DELETE", &format!("{PODS}/silent?gracePeriodSeconds=0"), &Value::Null);
}

fn check_concurrent_edits(cluster: &Cluster) {
    let text = stored(cluster)["data"]["upstreams.conf"].as_str().unwrap().to_owned();
    let data = json!({"upstreams.conf": format!("# ours\n{text}"), "other": "kept"});
    cluster.request("PATCH", CONFIG_MAP, &json!({"data": data}));
    std::thread::scope(|scope| {
        for n in 0..8 {
            scope.spawn(move || {
                unloop(cluster, &format!("override set --host h{n}.test 192.0.2.9")).success()
            });
        }
    });
    assert_eq!(
        unloop(cluster, "override show --json").json()["hosts"].as_array().unwrap().len(),
        8
    );
    let data = stored(cluster)["data"].take();
    assert!(
        data["other"] == "kept" && data["upstreams.conf"].as_str().unwrap().starts_with("# ours\n")
    );
}

fn check_bad_input(cluster: &Cluster, daemon: &Daemon) {
    let (before, dead) = (stored(cluster), free_address());
    unloop(cluster, "override set 192.0.2.300").expect_code(2);
    assert_eq!(stored(cluster), before);
    unloop(cluster, &format!("override set --zone dead.test {dead}"))
        .success()
        .says("from this host")
        .says("unloop override unset --zone dead.test. --cluster --kubeconfig");

    // A comment need not be UTF-8.
    let text = before["data"]["upstreams.conf"].as_str().unwrap();
    let binary = data_encoding::BASE64.encode(&[b"# \xe9\n", text.as_bytes()].concat());
    let moved = json!({"data": {"upstreams.conf": null}, "binaryData": {"upstreams.conf": binary}});
    cluster.request("PATCH", CONFIG_MAP, &moved);
    unloop(cluster, "override set --host binary.test 192.0.2.8").success();
    eventually("the new host", || daemon.lookup("binary.test").ips() == ["192.0.2.8"]);
    cluster.request(
        "PATCH",
        CONFIG_MAP,
        &json!({"binaryData": null, "data": {"upstreams.conf": text}}),
    );

    // kubectl names a key after its file.
    cluster.request(
        "PATCH",
        CONFIG_MAP,
        &json!({"data": {"upstreams.conf": null, "my.conf": text}}),
    );
    let misnamed = "has the key `my.conf` and no `upstreams.conf`";
    wait_for_warning(daemon, misnamed);
    assert_eq!(daemon.lookup("misnamed.test").ips(), ["192.0.2.2"]);
    for command in ["override show", "override set --host a.test 192.0.2.9", "status"] {
        unloop(cluster, command).expect_code(1).says(misnamed);
    }

    edit_by_hand(cluster, "# oops\nnamserver 192.0.2.1\n");
    wait_for_warning(daemon, "did you mean `nameserver`");
    daemon.wait_for_answer("test", "192.0.2.2");
    unloop(cluster, "override show").expect_code(1).says("keeps its last good copy");
    unloop(cluster, "override set --host a.test 192.0.2.9")
        .expect_code(1)
        .says("was left as it is");
    unloop(cluster, "status").expect_code(1).says("outdated").says("it has refused an override");
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn a_file_that_the_pods_cannot_read_is_refused() {
    let cluster = Cluster::start();
    unloop(&cluster, "override set /run/systemd/resolve/resolv.conf")
        .expect_code(1)
        .says("cannot read /run/systemd/resolve/resolv.conf");
    unloop(&cluster, "override show").success().says("No override is set");
}
