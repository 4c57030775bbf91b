//! `k8s_external`.

use serde_json::{Value, json};

use super::SharedCluster;
use super::records::{comparable, ready_coredns};
use crate::kubernetes::objects::{Namespace, http};
use crate::kubernetes::{outcome, wait_for_outcome};
use crate::support::*;

/// `@` stands for `edge.ext.test.`.
type Case = (&'static str, RecordType, &'static str);

const AS_IN_COREDNS: &[Case] = &[
    ("ext.test", SOA, "ns1.dns.ext.test. hostmaster.dns.ext.test."),
    ("ext.test", A, "NODATA"),
    ("dns.ext.test", A, "NODATA"),
    ("ns1.dns.ext.test", TXT, "NODATA"),
    ("@", A, "NODATA"),
    ("none.ext.test", A, "NXDOMAIN"),
    ("none.@", A, "NXDOMAIN"),
    ("web.shop.ext.test", A, "NXDOMAIN"),
    ("db.shop.ext.test", A, "NXDOMAIN"),
    ("both.@", A, "192.0.2.10, 192.0.2.11"),
    ("Both.@", AAAA, "2001:db8::10"),
    ("both.@", TXT, "NODATA"),
    ("both.@", SRV, "0 33 80 both.@"),
    ("_http._tcp.both.@", SRV, "0 33 80 both.@"),
    ("_http._udp.both.@", SRV, "NXDOMAIN"),
    ("a.b.c.both.@", A, "NXDOMAIN"),
    ("named.@", A, "192.0.2.1, lb.example.test."),
    ("named.@", AAAA, "lb.example.test."),
];

/// What CoreDNS 1.8.4 lacks, or answers otherwise.
const BY_OUR_OWN_RULES: &[Case] = &[
    ("ext.test", NS, "ns1.dns.ext.test."),
    ("ns2.dns.ext.test", A, "NXDOMAIN"),
    ("any.both.@", A, "192.0.2.10, 192.0.2.11"),
    ("_http._tcp.named.@", SRV, "0 100 80 lb.example.test."),
    ("named.@", CNAME, "lb.example.test."),
    ("10.2.0.192.in-addr.arpa", PTR, "both.@, twin.@"),
    ("99.2.0.192.in-addr.arpa", PTR, "NXDOMAIN"),
    ("ext.test", RecordType::AXFR, "REFUSED"),
];

pub fn services_are_served_with_their_external_addresses(shared: &SharedCluster) {
    let edge = Namespace::create(&shared.cluster, "edge");
    let publish = |name: &str, ingress: Value| {
        let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        edge.patch("services", &format!("{name}/status"), status);
    };
    let services =
        [("both", 80, &["192.0.2.10"][..]), ("twin", 81, &["192.0.2.10"]), ("named", 82, &[])];
    for (name, host, external) in services {
        let address = format!("10.96.0.{host}");
        let spec = json!({"type": "LoadBalancer", "clusterIP": address, "externalIPs": external, "ports": http(80)});
        edge.service(name, spec);
    }
    publish("both", json!([{"ip": "192.0.2.11"}, {"ip": "2001:db8::10"}]));
    publish("named", json!([{"hostname": "lb.example.test"}]));

    let upstream = Upstream::new(|request| match request.kind() {
        A => request.answer("192.0.2.1", 300),
        _ => request.deny(NoError, 300),
    });
    let block = |options: &str| {
        let external = format!("k8s_external ext.test 192.0.2.0/24 {{\n{options}\n}}");
        format!("{external}\n{}\nforward . {upstream}", shared.directive(""))
    };
    let (daemon, coredns) = (Daemon::block(&block("")).start(), ready_coredns(&block("")));
    let full = |text: &str| text.replace('@', "edge.ext.test.");
    for &(name, kind, expected) in AS_IN_COREDNS.iter().chain(BY_OUR_OWN_RULES) {
        let found = outcome(&daemon, &full(name), kind);
        let matches = found == full(expected) || kind == SOA && found.starts_with(expected);
        assert!(matches, "{name} {kind}: {found}, not {expected}");
    }
    for &(name, kind, _) in AS_IN_COREDNS {
        // CoreDNS 1.8.4 leaves AA clear in this zone, and 1.14.7 sets it.
        let [ours, theirs] = [daemon.address, coredns.address].map(|server| {
            comparable(Client::tcp(server).ask(&query(&full(name), kind)))
                .replace("aa=false", "aa=true")
        });
        assert_eq!(ours, theirs, "{name} {kind}");
    }
    let services = daemon.ask(&query(&full("named.@"), SRV));
    assert_eq!(services.additionals[0].to_string(), "lb.example.test. 300 IN A 192.0.2.1");
    let servers = daemon.ask(&query("ext.test", NS));
    assert!(servers.authoritative && servers.additionals[0].name == name("ns1.dns.ext.test"));

    publish("named", json!([{"ip": "192.0.2.12"}]));
    wait_for_outcome(&daemon, "named.edge.ext.test", "192.0.2.12");
    edge.delete("services", "twin");
    eventually("the PTR to go", || {
        outcome(&daemon, "10.2.0.192.in-addr.arpa", PTR) == full("both.@")
    });

    let options = "headless ttl 77\napex own\nfallthrough edge.ext.test";
    let daemon = Daemon::block(&block(options)).start();
    for (name, kind, expected) in [
        ("ext.test", NS, "ns1.own.ext.test."),
        ("db.shop.ext.test", A, "10.244.0.1, 10.244.0.2"),
        ("db-0.db.shop.ext.test", SRV, "0 50 5432 db-0.db.shop.ext.test."),
        ("web.shop.ext.test", A, "NXDOMAIN"),
        ("none.edge.ext.test", A, "192.0.2.1"),
        ("both.edge.ext.test", TXT, "NODATA"),
    ] {
        assert_eq!(outcome(&daemon, name, kind), expected, "{name} {kind}");
    }
    assert_eq!(
        ["both.edge.ext.test", "none.ext.test"].map(|name| daemon.lookup(name).ttl()),
        [77; 2]
    );
}
