//! A take-over on a node that runs inside another cluster.

use super::running_host::{RunningHost, client};
use super::tree::Tree;
use super::*;
use crate::support::*;

const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const SEARCH: &str = "search vms.svc.cluster.local svc.cluster.local cluster.local\n";

#[test]
fn the_parent_keeps_its_names_whatever_the_upstreams_are() {
    let server = "server: https://api.vms.svc.cluster.local:6443\n";
    for (search, config) in [(SEARCH, ""), ("", server)] {
        let host = Tree::empty()
            .with(HOST_RESOLV_CONF, format!("nameserver 10.96.0.10\n{search}"))
            .with(CONFIG, config);
        host.run("install k3s --take-over --upstream 10.1.0.2").success().says("another cluster");
        assert_eq!(host.forwards(), ["10.1.0.2:53", "10.96.0.10", "10.43.0.10 10.96.0.10"]);
    }
}

#[test]
fn a_hidden_parent_is_left_to_the_override() {
    let host = Tree::empty().with(HOST_RESOLV_CONF, format!("nameserver 10.43.0.10\n{SEARCH}"));
    host.run("install k3s --take-over --upstream 10.1.0.2").success().says("k8s://");
    assert_eq!(host.forwards(), ["10.1.0.2:53"]);
}

#[test]
#[ignore = "needs root"]
fn the_clusters_names_stay_off_a_lan_that_is_no_cluster() {
    in_namespace(|| {
        let host = RunningHost::boot();
        ip("address add 10.43.0.10/32 dev lo");
        let _own = Upstream::at("10.43.0.10:53".parse().unwrap(), |r| r.deny(NXDomain, 5));
        host.run("install k3s --take-over").success();
        let name = "gone.default.svc.cluster.local";
        assert_eq!(client("169.254.53.53").lookup(name).response_code, NXDomain);
        assert_eq!(host.router.count(name), 0);
    });
}
