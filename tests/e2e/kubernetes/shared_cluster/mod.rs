//! Cases that share one API server to save time. None stops it or changes the namespace `shop`.

mod autopath;
mod changes;
mod external;
mod options;
mod records;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use serde_json::json;

use super::objects::{Namespace, endpoints, http, stock_account};
use crate::cluster::{Cluster, Options};

const CASES: &[fn(&SharedCluster)] = &[
    records::every_kind_of_record_is_as_specified_and_as_in_coredns,
    records::records_survive_the_cache_and_the_shuffle,
    options::options_choose_the_names_that_exist,
    options::only_missing_names_fall_through,
    options::an_endpoint_is_reached_with_a_client_certificate,
    options::an_endpoint_may_be_a_plain_http_proxy,
    options::a_verified_pod_loses_its_name_when_it_ends,
    options::zonal_names_choose_endpoints_by_their_topology_zone,
    external::services_are_served_with_their_external_addresses,
    changes::answers_follow_services_and_their_slices,
    changes::a_list_of_several_pages_is_read_to_its_end,
    autopath::a_pod_gets_its_answer_from_its_first_query,
];

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and coredns"]
fn a_running_cluster_is_served() {
    let service_range = "10.96.0.0/16,fd00:96::/112";
    let cluster = Cluster::start_with(Options { service_range, ..Options::default() });
    fill_shop(&cluster);
    let shared = SharedCluster { kubeconfig: stock_account(&cluster), cluster };
    let failures =
        CASES.iter().filter(|case| catch_unwind(AssertUnwindSafe(|| case(&shared))).is_err());
    assert_eq!(failures.count(), 0, "cases failed, each with its message above");
}

pub struct SharedCluster {
    cluster: Cluster,
    kubeconfig: PathBuf,
}

impl SharedCluster {
    fn directive(&self, options: &str) -> String {
        super::kubernetes(&self.kubeconfig, options)
    }
}

fn fill_shop(cluster: &Cluster) {
    let shop = Namespace::create(cluster, "shop");
    let two_ports =
        json!([{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    shop.service("web", json!({"clusterIP": "10.96.0.20", "ports": two_ports}));
    shop.patch("services", "web", json!({"metadata": {"labels": {"tier": "front"}}}));
    shop.slice("web-a", http(8080), endpoints(&["10.244.0.20"]));
    shop.http_service("dual", &["10.96.0.21", "fd00:96::21"]);
    shop.http_service("six", &["fd00:96::22"]);
    shop.service("unnamed", json!({"clusterIP": "10.96.0.23", "ports": [{"port": 81}]}));

    shop.http_service("db", &["None"]);
    let members = json!([
        {"addresses": ["10.244.0.1"], "hostname": "db-0", "targetRef": {"kind": "Pod", "name": "other"}},
        {"addresses": ["10.244.0.2"], "conditions": {"ready": true}, "targetRef": {"kind": "Pod", "name": "db-x7"}},
        {"addresses": ["10.244.0.3"], "conditions": {"ready": false}, "hostname": "db-2"},
    ]);
    shop.slice("db-a", http(5432), members);
    let in_v6 =
        json!([{"addresses": ["fd00:244::1"], "hostname": "db-0"}, {"addresses": ["fd00:244::2"]}]);
    shop.slice("db-b", http(5432), in_v6);
    shop.http_service("twice", &["None"]);
    shop.slice("twice-a", http(80), endpoints(&["10.244.0.30"]));
    shop.slice("twice-b", http(81), endpoints(&["10.244.0.30"]));
    shop.service("portless", json!({"clusterIP": "None"}));
    shop.slice("portless-a", json!([]), endpoints(&["10.244.0.40"]));
    shop.http_service("vacant", &["None"]);
    shop.http_service("crowd", &["None"]);
    let crowd = (1..=120).map(|host| json!({"addresses": [format!("10.244.9.{host}")]}));
    shop.slice("crowd-a", http(80), crowd.collect());

    shop.alias("outside", "www.example.test");
    shop.alias("inside", "web.shop.svc.cluster.local");
    shop.alias("relay", "outside.shop.svc.cluster.local");
    shop.alias("dangling", "none.shop.svc.cluster.local");
    shop.alias("broken", "none.example.test");
    shop.alias("literal", "192.0.2.9");
    shop.alias("ping", "pong.shop.svc.cluster.local");
    shop.alias("pong", "ping.shop.svc.cluster.local");
    shop.pod("client", "127.0.0.7");
}
