//! The `kubernetes` directive and `k8s://` upstreams, against a real API server.

use crate::cluster::Cluster;

#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
fn the_test_cluster_keeps_its_data_across_a_restart() {
    let mut cluster = Cluster::start();
    cluster.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: kept}");
    assert!(cluster.account_kubeconfig("kept", "dns").exists());
    cluster.restart_api_server();
    assert!(cluster.kubectl(&["get", "namespaces"]).contains("kept"));
}
