//! `unloop reserve` with no cluster.

use serde_json::{Value, json};

use super::host::*;

#[track_caller]
fn printed(host: &Host, arguments: &[&str]) -> Vec<Value> {
    serde_saphyr::from_multiple(&host.run("reserve", arguments).success().stdout).unwrap()
}

#[test]
fn a_cluster_yet_to_start_gets_a_placeholder_at_its_configured_addresses() {
    let host = Host::k3s().with(K3S_CONFIG, "service-cidr: 10.50.0.0/16,fd00:43::/112\n");
    let [service] = &printed(&host, &[])[..] else { panic!("expected one object") };
    assert_eq!(service["metadata"]["name"], "kube-dns");
    assert_eq!(service["spec"]["clusterIPs"], json!(["10.50.0.10", "fd00:43::a"]));
    let protocols = service["spec"]["ports"].as_array().unwrap().iter().map(|it| &it["protocol"]);
    assert_eq!(Vec::from_iter(protocols), ["UDP", "TCP"]);
    assert_eq!(host.run("reserve", &["--json"]).success().json()["items"], json!([service]));
}

#[test]
fn the_placeholder_for_rke2_belongs_to_its_helm_release() {
    let metadata = &printed(&Host::rke2(), &[])[0]["metadata"];
    assert_eq!(metadata["name"], "rke2-coredns-rke2-coredns");
    assert_eq!(metadata["annotations"]["meta.helm.sh/release-name"], "rke2-coredns");
}

#[test]
fn the_policy_can_be_asked_for() {
    let objects = printed(&Host::plain(), &["--ip", "10.43.0.10", "--method", "policy"]);
    let kinds = Vec::from_iter(objects.iter().map(|object| &object["kind"]));
    assert_eq!(kinds, ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]);
}

#[test]
fn wrong_calls_are_refused() {
    let reserve = |arguments: &[&str]| Host::plain().run("reserve", arguments);
    reserve(&[]).expect_code(1).says("give --ip");
    reserve(&["--ip", "10.43.0.10", "--apply"]).expect_code(1).says("no kubeconfig");
    reserve(&["--ip", "10.43.0.10,10.43.0.11"]).expect_code(1).says("one IPv4 and one IPv6");
    for service in ["kube-dns", "a/b/c", "a/b' || true || '"] {
        reserve(&["--ip", "10.43.0.10", "--service", service])
            .expect_code(2)
            .says("NAMESPACE/NAME");
    }
}
