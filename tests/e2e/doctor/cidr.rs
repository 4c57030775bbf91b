//! `unloop cidr`.

use serde_json::json;

use crate::support::*;

#[track_caller]
fn cidr(words: &str) -> CommandOutput {
    Sandbox::new().run(&Vec::from_iter(["cidr"].into_iter().chain(words.split(' '))))
}

#[test]
fn check_names_each_overlapping_pair() {
    let ranges = "10.96.0.0/12 10.100.0.9/16 10.112.0.0/16 10.96.0.10 fd00::/48 fd00::/112 ::/96";
    assert_eq!(
        cidr(&format!("check {ranges}")).expect_code(1).stdout,
        "10.96.0.0/12 overlaps 10.100.0.0/16\n10.96.0.0/12 overlaps 10.96.0.10/32\n\
         fd00::/48 overlaps fd00::/112\n"
    );
    assert_eq!(
        cidr("check --json 10.43.0.0/16 10.43.0.0/16").expect_code(1).json(),
        json!({"overlaps": [{"first": "10.43.0.0/16", "second": "10.43.0.0/16"}]})
    );
    assert_eq!(
        cidr("check 10.42.0.0/16,10.43.0.0/16 --json").success().json(),
        json!({"overlaps": []})
    );
}

#[test]
fn suggestions_pass_the_check() {
    let avoided = "10.0.0.0/10 10.64.3.0/24";
    let tenants =
        cidr(&format!("suggest --json --count 100 --avoid {}", avoided.replace(' ', ",")));
    let mut ranges = avoided.to_owned();
    for tenant in tenants.success().json().as_array().unwrap() {
        let [pods, services] =
            ["pod_cidr", "service_cidr"].map(|key| tenant[key].as_str().unwrap());
        assert_eq!(tenant["dns_ip"], services.replace(".0/20", ".10"));
        ranges += &format!(" {pods} {services}");
    }
    assert_eq!(ranges.split(' ').count(), 202);
    cidr(&format!("check {ranges} 10.96.0.0/12 10.244.0.0/16")).success();
}

#[test]
fn a_popular_range_is_the_last_resort() {
    cidr("suggest --within 10.96.0.0/11")
        .success()
        .says("10.112.0.0/16  10.113.0.0/20  10.113.0.10");
    cidr("suggest --within 10.96.0.0/12").success().says("10.96.0.0/16");
}

#[test]
fn ipv6_ranges_have_their_own_sizes() {
    assert_eq!(
        cidr("suggest --json --within fd12::/48 --avoid fd12::/64").success().json(),
        json!([{"pod_cidr": "fd12:0:0:100::/56", "service_cidr": "fd12:0:0:1::/112", "dns_ip": "fd12:0:0:1::a"}])
    );
}

#[test]
fn running_out_of_space_is_an_error() {
    let full = cidr("suggest --json --count 15 --avoid 10.0.0.0/8,172.16.0.0/13,192.168.0.0/16");
    assert_eq!(full.expect_code(1).says("room for only 7 of 15 tenants").stdout, "");
    cidr("suggest --avoid 0.0.0.0/0").expect_code(1).says("out of address space");
}

#[test]
fn wrong_calls_are_refused() {
    cidr("check").expect_code(2);
    cidr("check 10.0.0.0/33").expect_code(2).says("10.0.0.0/33");
    cidr("suggest --count 0").expect_code(2);
    cidr("suggest --service-prefix 28").expect_code(1).says("at most 27");
    cidr("suggest --parent-kubeconfig absent").expect_code(1).says("parent cluster");
}
