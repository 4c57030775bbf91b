//! `autopath @kubernetes`.

use super::SharedCluster;
use crate::support::*;

pub fn a_pod_gets_its_answer_from_its_first_query(shared: &SharedCluster) {
    let upstream = Upstream::new(|request| match request.name().as_str() {
        "www.example.test" => request.answer("192.0.2.1", 300),
        _ => request.deny(NXDomain, 300),
    });
    let directive = shared.directive("pods verified");
    let block = format!("autopath @kubernetes\ncache 30\n{directive}\nforward . {upstream}");
    let daemon = Daemon::block(&block).start();
    let pod = daemon.udp().source("127.0.0.7");
    let ask = |typed: &str| pod.lookup(&format!("{typed}.shop.svc.cluster.local"));

    assert_eq!(ask("web").data(), ["10.96.0.20"]);
    assert_eq!(
        ask("kubernetes.default").data(),
        ["kubernetes.default.svc.cluster.local.", "10.96.0.1"]
    );
    assert_eq!(ask("www.example.test").data(), ["www.example.test.", "192.0.2.1"]);
    assert_eq!(ask("none.example.test").response_code, NXDomain);

    // Neither another client nor another namespace has this search path, whatever is cached.
    assert_eq!(daemon.lookup("www.example.test.shop.svc.cluster.local").response_code, NXDomain);
    assert_eq!(pod.lookup("www.example.test.default.svc.cluster.local").response_code, NXDomain);
}
