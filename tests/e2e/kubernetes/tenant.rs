//! A tenant cluster whose Service range shadows that of its host, so that the host's DNS address
//! leads back to the tenant's own DNS. One API server plays both clusters.

use std::fs;

use serde_json::json;

use super::objects::{Namespace, allow, endpoints, stock_account};
use super::{kubernetes, outcome, wait_for_outcome, warnings};
use crate::cluster::Cluster;
use crate::support::*;

const WEB: &str = "web.shop.svc.cluster.local";

#[test]
#[ignore = "needs root, nft, etcd and kube-apiserver"]
fn a_shadowed_upstream_is_replaced_by_the_endpoints_behind_it() {
    in_namespace(|| {
        ip("address add 10.96.0.10/32 dev lo");
        nft("table ip proxy { chain output { type nat hook output priority -100; \
             ip daddr 10.96.0.10 meta l4proto { tcp, udp } th dport 53 dnat to 127.0.0.1:53; }; }");
        let mut cluster = Cluster::start();
        Namespace::create(&cluster, "shop").http_service("web", &["10.96.0.20"]);
        let mut first = Upstream::on_new_address("10.244.3.7", 1053, "192.0.2.1");
        let ports = json!([{"name": "metrics", "port": 9153}, {"name": "dns", "port": 1053, "protocol": "UDP"}]);
        let host = Namespace::create(&cluster, "host");
        host.slice("kube-dns-a", ports.clone(), endpoints(&["10.244.3.7"]));
        host.slice("other-a", ports, endpoints(&["10.244.3.99"]));

        let directive = kubernetes(&stock_account(&cluster), "fallthrough\nstartup_timeout 1s");
        let mut daemon =
            Daemon::block(&format!("{directive}\ncache 30\nloop\nforward . resolv.conf"))
                .file("resolv.conf", "nameserver 10.96.0.10\n")
                .port(53)
                .start();

        // Only names outside the cluster fail because of the loop.
        daemon.wait_for_state(".", "10.96.0.10:53", "looping");
        assert_eq!(outcome(&daemon, "one.example.test", A), "SERVFAIL");
        wait_for_outcome(&daemon, WEB, "10.96.0.20");

        // The host cluster grants only the minimum permissions.
        let kubeconfig = cluster.account_kubeconfig("kube-system", "tenant");
        daemon.edit_override(&format!(
            "set --fallback k8s://host/kube-dns?kubeconfig={}",
            kubeconfig.display()
        ));
        eventually("the refusal to show", || {
            warnings(&daemon)
                .contains("cannot list endpointslices in host: the permission is missing")
        });
        allow(&cluster, "tenant", &["endpointslices"], Some("host"));
        wait_for_outcome(&daemon, "one.example.test", "192.0.2.1");
        assert_eq!(daemon.upstream_row(".", "10.244.3.7:1053")["fallback"], true);
        assert!(daemon.upstream_row(".", "10.244.3.99:1053").is_null());
        assert_eq!(outcome(&daemon, WEB, A), "10.96.0.20");
        daemon.lookup("secret.shop.svc.cluster.local");
        assert!(first.matching(|request| request.is_under("cluster.local")).is_empty());

        // The host's DNS pod is replaced.
        let _second = Upstream::on_new_address("10.244.4.9", 1053, "192.0.2.2");
        first.stop();
        host.patch("endpointslices", "kube-dns-a", json!({"endpoints": []}));
        daemon.wait_for_log("k8s://host/kube-dns: the Service has no ready endpoints");
        host.patch(
            "endpointslices",
            "kube-dns-a",
            json!({"endpoints": endpoints(&["10.244.4.9"])}),
        );
        daemon.wait_for_state(".", "10.244.4.9:1053", "healthy");
        assert_eq!(outcome(&daemon, "two.example.test", A), "192.0.2.2");
        assert!(daemon.upstream_row(".", "10.244.3.7:1053").is_null());

        // Even a restart while the API server is away leaves the outside names working.
        eventually("the endpoints to be saved", || {
            let mut files = fs::read_dir(daemon.sandbox().path("state/cluster")).unwrap().flatten();
            files.any(|file| {
                file.path().extension().is_some_and(|kind| kind == "endpoints")
                    && fs::read_to_string(file.path()).unwrap() == "10.244.4.9:1053\n"
            })
        });
        cluster.stop_api_server();
        daemon.restart();
        wait_for_outcome(&daemon, "three.example.test", "192.0.2.2");
        eventually("the outage to show", || {
            warnings(&daemon).contains("cannot list endpointslices in host")
        });
    });
}
