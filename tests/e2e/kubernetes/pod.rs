//! Running as a cluster's DNS pod does: on port 53, with a service account and a resolv.conf.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::objects::{Namespace, endpoints, stock_account};
use super::{mount_resolv_conf, outcome, wait_for_outcome};
use crate::cluster::{API_HOST_NAME, Cluster};
use crate::support::*;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const WEB: &str = "web.shop.svc.cluster.local";

#[test]
#[ignore = "needs root, etcd and kube-apiserver"]
fn a_pod_serves_its_cluster() {
    in_namespace(|| {
        let sandbox = Sandbox::new();
        mount_resolv_conf(&sandbox, "nameserver 10.1.0.2\n");
        ip("address add 10.1.0.2/32 dev lo");
        ip("address add 10.244.0.2/32 dev lo");
        let mut upstream = Upstream::at("10.1.0.2:53".parse().unwrap(), |request| {
            match (request.name().as_str(), request.kind()) {
                (API_HOST_NAME, A) => request.answer("127.0.0.1", 300),
                ("www.example.test", A) => request.answer("192.0.2.1", 300),
                _ => request.deny(NXDomain, 300),
            }
        });
        let cluster = Cluster::start();
        mount_account(&cluster);
        Namespace::create(&cluster, "shop").http_service("web", &["10.96.0.20"]);
        let system = Namespace::open(&cluster, "kube-system");
        system.http_service("kube-dns", &["10.96.0.10"]);
        system.slice("kube-dns-a", json!([]), endpoints(&["10.244.0.2"]));

        the_name_server_is_its_own_service(&cluster);
        a_named_api_server_is_found_without_our_answers(&cluster, &sandbox, &mut upstream);
        // These bind the wildcard address, so the upstream must leave port 53.
        upstream.stop();
        the_stock_corefiles_run(&cluster);
    });
}

fn mount_account(cluster: &Cluster) {
    stock_account(cluster);
    let account = Path::new(ACCOUNT);
    assert_eq!(fs::canonicalize("/var/run").unwrap(), Path::new("/run"), "not our own mount");
    fs::create_dir_all(account).unwrap();
    fs::write(account.join("token"), cluster.account_token("kube-system", "coredns")).unwrap();
    fs::write(account.join("namespace"), "kube-system").unwrap();
    fs::copy(cluster.file("ca.crt"), account.join("ca.crt")).unwrap();
}

fn in_pod(builder: DaemonBuilder, cluster: &Cluster, host: &str) -> DaemonBuilder {
    builder
        .env("KUBERNETES_SERVICE_HOST", host)
        .env("KUBERNETES_SERVICE_PORT", cluster.address().port())
}

fn the_name_server_is_its_own_service(cluster: &Cluster) {
    let builder = Daemon::corefile(
        "cluster.local:53 {\nbind 10.244.0.2\nkubernetes {\nstartup_timeout 20s\n}\n}",
    );
    let _daemon = in_pod(builder, cluster, "127.0.0.1").start();
    let client = Client::udp("10.244.0.2:53".parse().unwrap());
    let reply = client.ask(&query("cluster.local", NS));
    assert_eq!(reply.data(), ["kube-dns.kube-system.svc.cluster.local."]);
    assert_eq!(reply.additionals[0].data.to_string(), "10.96.0.10");
    assert_eq!(client.lookup("ns.dns.cluster.local").ips(), ["10.96.0.10"]);
}

fn a_named_api_server_is_found_without_our_answers(
    cluster: &Cluster,
    sandbox: &Sandbox,
    upstream: &mut Upstream,
) {
    let builder = |directives| in_pod(Daemon::block(directives), cluster, API_HOST_NAME).port(53);
    wait_for_outcome(&builder("kubernetes cluster.local").start(), WEB, "10.96.0.20");

    // The system's resolver is now this daemon, which refuses the question.
    fs::write(sandbox.path("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
    let mut daemon =
        builder("acl cluster.test {\nblock\n}\nkubernetes cluster.local\nforward . 10.1.0.2")
            .start();
    wait_for_outcome(&daemon, WEB, "10.96.0.20");

    // With nobody left to ask, the address that last worked is used.
    upstream.stop();
    daemon.restart();
    wait_for_outcome(&daemon, WEB, "10.96.0.20");
}

fn the_stock_corefiles_run(cluster: &Cluster) {
    let upstream = Upstream::new(|request| match request.kind() {
        A => request.answer("192.0.2.1", 300),
        _ => request.deny(NoError, 300),
    });
    for (shape, ttl, node) in [("k3s", 5, "10.1.0.7"), ("kubeadm", 30, "192.0.2.1")] {
        let corefile = stock_corefile(shape)
            .replace("/etc/coredns/", "")
            .replace("/etc/resolv.conf", &upstream.to_string());
        let builder = Daemon::arguments(&["-conf", "Corefile"]).file("Corefile", &corefile);
        let builder = builder.file("NodeHosts", "10.1.0.7 node-1\n").port(53);
        let daemon = in_pod(builder, cluster, "127.0.0.1").start();
        let get = |port, path| http_get(([127, 0, 0, 1], port).into(), path).unwrap();
        eventually("readiness", || get(8181, "/ready").status == 200);

        let reply = daemon.lookup(WEB);
        assert_eq!((reply.ips(), reply.ttl()), (vec!["10.96.0.20".to_owned()], ttl), "{shape}");
        assert_eq!(outcome(&daemon, "20.0.96.10.in-addr.arpa", PTR), format!("{WEB}."));
        assert_eq!(outcome(&daemon, "10-1-2-3.shop.pod.cluster.local", A), "10.1.2.3");
        assert_eq!(outcome(&daemon, "none.shop.svc.cluster.local", A), "NXDOMAIN");
        assert_eq!(outcome(&daemon, "1.2.0.192.in-addr.arpa", PTR), "NODATA");
        assert_eq!(outcome(&daemon, "www.example.test", A), "192.0.2.1");
        assert_eq!(outcome(&daemon, "node-1", A), node);
        assert_eq!(get(8080, "/health").status, 200);
        assert!(get(9153, "/metrics").metric("coredns_dns_requests_total", &[]) >= Some(7.0));
    }
}
