//! An API server that refuses, restarts and vanishes. The cases run in order on one server.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::objects::{Namespace, allow, stock_account};
use super::{kubernetes, outcome, wait_for_outcome, warnings};
use crate::cluster::Cluster;
use crate::support::*;

const WEB: &str = "web.shop.svc.cluster.local";

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn answers_go_on_whatever_the_api_server_does() {
    let mut cluster = Cluster::start();
    Namespace::create(&cluster, "shop").http_service("web", &["10.96.0.20"]);
    let daemon = a_missing_permission_is_named(&cluster);
    a_reload_during_an_outage_keeps_the_data(&mut cluster, &daemon);
    a_rotated_token_is_picked_up(&mut cluster, &daemon);
    an_expired_watch_leads_to_a_new_list(&mut cluster, &daemon);
    a_silent_server_is_noticed(&cluster, &daemon);
}

fn block(cluster: &Cluster, options: &str) -> String {
    format!("debug\n{}", kubernetes(&cluster.file("rotating.kubeconfig"), options))
}

fn wait_until_no_warnings(daemon: &Daemon) {
    eventually("no more warnings", || warnings(daemon) == "[]");
}

fn a_missing_permission_is_named(cluster: &Cluster) -> Daemon {
    let token = cluster.file("token");
    fs::write(&token, cluster.account_token("kube-system", "first") + "\n").unwrap();
    cluster.write_kubeconfig("rotating.kubeconfig", &cluster.url(), json!({"tokenFile": token}));
    allow(cluster, "first", &["services", "namespaces"], None);
    let daemon = Daemon::block(&block(cluster, "startup_timeout 0s")).start();

    let message = "cannot list endpointslices: the permission is missing";
    assert!(daemon.wait_for_log(message).contains("system:serviceaccount:kube-system:first"));
    assert!(warnings(&daemon).contains(message));
    wait_for_outcome(&daemon, WEB, "10.96.0.20");
    assert_eq!(outcome(&daemon, "none.shop.svc.cluster.local", A), "SERVFAIL");

    allow(cluster, "first", &["endpointslices"], None);
    wait_for_outcome(&daemon, "none.shop.svc.cluster.local", "NXDOMAIN");
    wait_until_no_warnings(&daemon);
    assert_eq!(daemon.log_lines(message).len(), 1);
    daemon
}

fn a_reload_during_an_outage_keeps_the_data(cluster: &mut Cluster, daemon: &Daemon) {
    // For the next step: a restarted server no longer remembers this account's token as valid.
    stock_account(cluster);
    fs::write(cluster.file("next-token"), cluster.account_token("kube-system", "coredns")).unwrap();
    Namespace::open(cluster, "kube-system").delete("serviceaccounts", "first");

    cluster.stop_api_server();
    eventually("the outage to show", || warnings(daemon).contains("Connection refused"));
    daemon.write_block(&block(cluster, "ttl 77"));
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("Reloading complete");
    let reply = daemon.lookup(WEB);
    assert_eq!((reply.ips(), reply.ttl()), (vec!["10.96.0.20".to_owned()], 77));
    assert_eq!(outcome(daemon, "none.shop.svc.cluster.local", A), "NXDOMAIN");
    assert!(warnings(daemon).contains("answering from the last data"));
}

fn a_rotated_token_is_picked_up(cluster: &mut Cluster, daemon: &Daemon) {
    cluster.start_api_server();
    daemon.wait_for_log("the credentials were rejected");
    let shop = Namespace::open(cluster, "shop");
    shop.delete("services", "web");
    shop.http_service("new", &["10.96.0.21"]);
    assert_eq!(outcome(daemon, WEB, A), "10.96.0.20");

    fs::rename(cluster.file("next-token"), cluster.file("token")).unwrap();
    wait_for_outcome(daemon, WEB, "NXDOMAIN");
    wait_for_outcome(daemon, "new.shop.svc.cluster.local", "10.96.0.21");
    wait_until_no_warnings(daemon);
}

/// The daemon is paused so that it finds its watch ended, and a new server ready, with no failure
/// in between. It then resumes from a version that the new server has no history for.
fn an_expired_watch_leads_to_a_new_list(cluster: &mut Cluster, daemon: &Daemon) {
    Namespace::open(cluster, "shop").http_service("web", &["10.96.0.22"]);
    wait_for_outcome(daemon, WEB, "10.96.0.22");
    daemon.signal(Signal::STOP);
    // This moves the cluster's version past that of the last Service event.
    Namespace::create(cluster, "later");
    cluster.drain_api_server();
    cluster.start_api_server();
    Namespace::open(cluster, "shop").delete("services", "new");
    daemon.signal(Signal::CONT);

    assert!(daemon.wait_for_log("listing services anew").contains("410"));
    wait_for_outcome(daemon, "new.shop.svc.cluster.local", "NXDOMAIN");
    wait_until_no_warnings(daemon);
}

fn a_silent_server_is_noticed(cluster: &Cluster, daemon: &Daemon) {
    cluster.freeze_api_server();
    throughout(Duration::from_secs(10), || assert_eq!(outcome(daemon, WEB, A), "10.96.0.22"));
    eventually("the silence to show", || warnings(daemon).contains("services"));
    cluster.thaw_api_server();
    Namespace::open(cluster, "shop").delete("services", "web");
    wait_for_outcome(daemon, WEB, "NXDOMAIN");
    wait_until_no_warnings(daemon);
}
