//! Each kind of record, against the specification and against CoreDNS.

use std::net::IpAddr;

use hickory_proto::rr::RecordType::AXFR;

use super::SharedCluster;
use crate::kubernetes::outcome;
use crate::support::*;

/// A name without its `shop.svc.cluster.local`, unless it ends in a dot, or an address.
type Case = (&'static str, RecordType, &'static str);

/// `@` stands for `shop.svc.cluster.local.`.
const AS_IN_COREDNS: &[Case] = &[
    ("dns-version.cluster.local.", TXT, "1.1.0"),
    ("web", A, "10.96.0.20"),
    ("WEB.Shop.svc.cluster.local.", A, "10.96.0.20"),
    ("web", AAAA, "NODATA"),
    ("web", TXT, "NODATA"),
    ("web", MX, "NODATA"),
    ("web", CNAME, "NODATA"),
    ("web", SRV, "0 50 53 web.@, 0 50 80 web.@"),
    ("_http._tcp.web", SRV, "0 100 80 web.@"),
    ("_dns._udp.web", SRV, "0 100 53 web.@"),
    ("_dns._tcp.web", SRV, "NXDOMAIN"),
    ("10-244-0-20.web", A, "10.244.0.20"),
    ("10-244-0-21.web", A, "NXDOMAIN"),
    ("unnamed", SRV, "0 100 81 unnamed.@"),
    ("dual", A, "10.96.0.21"),
    ("dual", AAAA, "fd00:96::21"),
    ("_http._tcp.dual", SRV, "0 50 80 dual.@"),
    ("six", A, "NODATA"),
    ("six", AAAA, "fd00:96::22"),
    ("10.96.0.20", PTR, "web.@"),
    ("fd00:96::21", PTR, "dual.@"),
    ("10.96.0.99", PTR, "NXDOMAIN"),
    // Headless Services.
    ("db", A, "10.244.0.1, 10.244.0.2"),
    ("db", AAAA, "fd00:244::1, fd00:244::2"),
    ("db-0.db", A, "10.244.0.1"),
    ("db-0.db", AAAA, "fd00:244::1"),
    ("db-0.db", SRV, "0 50 5432 db-0.db.@"),
    ("10-244-0-1.db", A, "NXDOMAIN"),
    ("10-244-0-2.db", A, "10.244.0.2"),
    ("10-244-0-2.db", AAAA, "NODATA"),
    ("fd00-244--2.db", AAAA, "fd00:244::2"),
    ("db-2.db", A, "NXDOMAIN"),
    ("db-x7.db", A, "NXDOMAIN"),
    (
        "_http._tcp.db",
        SRV,
        "0 25 5432 10-244-0-2.db.@, 0 25 5432 db-0.db.@, 0 25 5432 fd00-244--2.db.@",
    ),
    ("10.244.0.1", PTR, "db-0.db.@"),
    ("10.244.0.2", PTR, "10-244-0-2.db.@"),
    ("fd00:244::1", PTR, "db-0.db.@"),
    ("10.244.0.3", PTR, "NXDOMAIN"),
    ("twice", A, "10.244.0.30"),
    ("twice", SRV, "0 50 80 10-244-0-30.twice.@, 0 50 81 10-244-0-30.twice.@"),
    ("10.244.0.30", PTR, "10-244-0-30.twice.@"),
    ("portless", A, "10.244.0.40"),
    ("portless", SRV, "NODATA"),
    ("vacant", A, "NXDOMAIN"),
    // ExternalName Services.
    ("outside", A, "192.0.2.1, www.example.test."),
    ("outside", AAAA, "www.example.test."),
    ("outside", CNAME, "www.example.test."),
    ("outside", SRV, "NODATA"),
    ("inside", A, "10.96.0.20, web.@"),
    ("inside", AAAA, "NODATA"),
    ("relay", A, "192.0.2.1, outside.@, www.example.test."),
    ("dangling", A, "NODATA"),
    ("broken", A, "none.example.test."),
    ("literal", A, "NXDOMAIN"),
    ("ping", A, "NODATA"),
    // Pods, and the names above and beside all these.
    ("10-1-2-3.shop.pod.cluster.local.", A, "10.1.2.3"),
    ("fd00--3.shop.pod.cluster.local.", AAAA, "fd00::3"),
    ("10-1-2-3.shop.pod.cluster.local.", AAAA, "NODATA"),
    ("10-1-2-3.none.pod.cluster.local.", A, "NXDOMAIN"),
    ("10-1-2.shop.pod.cluster.local.", A, "NXDOMAIN"),
    ("cluster.local.", A, "NODATA"),
    ("svc.cluster.local.", A, "NODATA"),
    ("pod.cluster.local.", A, "NODATA"),
    ("shop.svc.cluster.local.", A, "NODATA"),
    ("shop.pod.cluster.local.", A, "NODATA"),
    ("none.svc.cluster.local.", A, "NXDOMAIN"),
    ("none", A, "NXDOMAIN"),
    ("none", SRV, "NXDOMAIN"),
    ("web.shop.cluster.local.", A, "NXDOMAIN"),
    ("a.b.c.web", A, "NXDOMAIN"),
    ("96.10.in-addr.arpa.", PTR, "NXDOMAIN"),
];

/// Where CoreDNS contradicts itself on whether a name exists, or has changed between releases.
const BY_OUR_OWN_RULES: &[Case] = &[
    ("dns-version.cluster.local.", A, "NODATA"),
    ("shop.svc.cluster.local.", TXT, "NODATA"),
    ("none", SOA, "NXDOMAIN"),
    ("10.96.0.20", A, "NODATA"),
    ("outside", TXT, "NODATA"),
    ("x.outside", A, "NXDOMAIN"),
    ("web.*.svc.cluster.local.", A, "NXDOMAIN"),
    ("cluster.local.", NS, "ns.dns.cluster.local."),
    ("cluster.local.", AXFR, "REFUSED"),
];

fn full_name(short: &str) -> String {
    match short.parse::<IpAddr>() {
        Ok(address) => Name::from(address).to_string(),
        Err(_) if short.ends_with('.') => short.to_owned(),
        Err(_) => format!("{short}.shop.svc.cluster.local."),
    }
}

/// All that a client can see, apart from order, letter case and the serial number.
pub fn comparable(mut reply: Message) -> String {
    let mut text = format!("{} aa={}", reply.response_code, reply.authoritative);
    for section in [&mut reply.answers, &mut reply.authorities, &mut reply.additionals] {
        for record in section.iter_mut() {
            if let RData::SOA(soa) = &mut record.data {
                soa.serial = 0;
            }
        }
        let mut lines: Vec<_> = section.iter().map(|one| one.to_string().to_lowercase()).collect();
        lines.sort();
        text += &format!(" {lines:?}");
    }
    text
}

/// A CoreDNS that runs `block`, and has listed the cluster's objects.
pub fn ready_coredns(block: &str) -> CoreDns {
    // CoreDNS 1.8.4 has no `startup_timeout`, and wants a context.
    let block = block.replace("\nstartup_timeout 20s", " test");
    let ready = free_address();
    let coredns =
        CoreDns::start(&format!(".:@port {{\nbind 127.0.0.1\nready {ready}\n{block}\n}}"));
    eventually("CoreDNS", || http_get(ready, "/ready").is_ok_and(|reply| reply.status == 200));
    coredns
}

pub fn every_kind_of_record_is_as_specified_and_as_in_coredns(shared: &SharedCluster) {
    let upstream = Upstream::new(|request| match (request.name().as_str(), request.kind()) {
        ("www.example.test", A) => request.answer("192.0.2.1", 300),
        ("www.example.test", _) => request.deny(NoError, 300),
        _ => request.deny(NXDomain, 300),
    });
    let block = format!("{}\nforward . {upstream}", shared.directive("pods insecure"));
    let daemon = Daemon::block(&block).start();
    let coredns = ready_coredns(&block);

    let mut faults = Vec::new();
    for &(short, kind, expected) in AS_IN_COREDNS.iter().chain(BY_OUR_OWN_RULES) {
        let found = outcome(&daemon, &full_name(short), kind);
        if found != expected.replace('@', "shop.svc.cluster.local.") {
            faults.push(format!("{short} {kind}: {found}, not {expected}"));
        }
    }
    let long = [("cluster.local.", SOA, ""), ("crowd", A, ""), ("crowd", SRV, "")];
    for &(short, kind, _) in AS_IN_COREDNS.iter().chain(&long) {
        let question = query(&full_name(short), kind);
        let [ours, theirs] = [daemon.address, coredns.address]
            .map(|server| comparable(Client::tcp(server).ask(&question)));
        if ours != theirs {
            faults.push(format!("{short} {kind}:\n  unloop  {ours}\n  CoreDNS {theirs}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    assert!(daemon.ask(&query(&full_name("crowd"), A)).truncation);
    let roomy = Daemon::block(&format!("bufsize 4096\n{}", shared.directive(""))).start();
    let reply = roomy.ask(&query(&full_name("crowd"), A).with_edns(4096));
    assert_eq!((reply.truncation, reply.answers.len()), (false, 120));
}

pub fn records_survive_the_cache_and_the_shuffle(shared: &SharedCluster) {
    let plain = Daemon::block(&shared.directive("")).start();
    let stock = Daemon::block(&format!("cache 30\nloadbalance\n{}", shared.directive(""))).start();
    let records = |daemon: &Daemon, name: &str, kind| {
        let reply = daemon.tcp().ask(&query(name, kind));
        let shown = reply.all_sections().filter(|record| record.record_type() != SOA);
        let mut lines: Vec<_> = shown.map(|one| format!("{} {}", one.name, one.data)).collect();
        lines.sort();
        (reply.response_code, lines)
    };
    for (short, kind) in [("crowd", SRV), ("db", SRV), ("db", A), ("inside", A), ("none", A)] {
        for name in [full_name(short), full_name(short).to_uppercase()] {
            assert_eq!(records(&stock, &name, kind), records(&plain, &name, kind));
        }
    }
}
