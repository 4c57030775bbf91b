//! Against a real API server. Starting one is slow, so each test runs many cases on one.

mod corefiles;
mod names;
mod objects;
mod ranges;
mod reservations;
mod services;

use std::fs;

use super::host::*;
use crate::cluster::{Cluster, Options};
use crate::support::*;

const K3S_KUBECONFIG: &str = "/etc/rancher/k3s/k3s.yaml";

fn start(service_range: &'static str, flags: &[&str]) -> Cluster {
    // Without controllers, a namespace has no service account for its pods.
    let flags = flags.iter().chain(&["--disable-admission-plugins=ServiceAccount"]);
    Cluster::start_with(Options { service_range, flags: flags.map(ToString::to_string).collect() })
}

impl Host {
    /// Puts the cluster's kubeconfig at a path on the host.
    fn joined(self, cluster: &Cluster, path: &str) -> Self {
        self.with(path, &fs::read_to_string(cluster.kubeconfig()).unwrap())
    }

    fn k3s_in(cluster: &Cluster) -> Self {
        Self::k3s().joined(cluster, K3S_KUBECONFIG)
    }

    /// Runs a suggested command as an operator would.
    #[track_caller]
    fn run_fix(&self, fix: &str) {
        let script = format!("unloop() {{ {UNLOOP} \"$@\" --root host; }}; {fix}");
        run(self.sandbox.command("sh").args(["-c", &script])).success();
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
fn a_current_cluster() {
    let cluster = &start("10.43.0.0/16,fd00:43::/112", &[]);
    objects::node(cluster, "node-1", "192.0.2.7", "10.42.0.0/24");
    services::a_taken_address_is_freed_by_the_fix(cluster);
    services::a_dns_service_by_another_name(cluster);
    services::the_dns_service_loses_its_endpoints(cluster);
    services::the_dns_service_lacks_its_port(cluster);
    // From here on, the cluster is a healthy k3s.
    corefiles::a_stock_cluster_has_no_findings(cluster);
    corefiles::an_edit_that_k3s_will_undo(cluster);
    corefiles::forwards_in_coredns_custom(cluster);
    corefiles::coredns_does_not_use_unloop_yet(cluster);
    corefiles::a_corefile_that_cannot_be_parsed(cluster);
    corefiles::the_tenant_fault_with_upstreams_from_a_config_map(cluster);
    services::the_kubeconfig_is_found_as_kubectl_finds_it(cluster);
    services::a_missing_permission_is_named(cluster);
    services::the_kubelet_and_the_service_differ(cluster);
    names::names_that_do_not_resolve(cluster);
    ranges::a_tenant_and_its_parent(cluster);
    ranges::kubeadm_keeps_its_settings_in_the_cluster(cluster);
    ranges::kubeadms_settings_cannot_be_parsed(cluster);
}
