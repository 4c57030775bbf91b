//! What needs no cluster: faults in the directives, and `autopath` with a file.

use std::time::Duration;

use serde_json::json;

use super::{outcome, warnings};
use crate::support::*;

#[test]
fn a_wrong_option_is_named_with_its_line() {
    for (option, message) in [
        ("pods verifed", "did you mean `verified`"),
        ("ttl 3601", "from 0 to 3600"),
        ("labels a in b", "not a label selector"),
        ("multicluster clusterset.local", "`multicluster` is not supported"),
        ("upstream", "`upstream` is obsolete"),
        ("kubeconfig", "FILE [CONTEXT]"),
        ("noendpoints true", "wrong number of arguments"),
        ("apiserver_qps -1", "the rate must be"),
        ("namespace a", "did you mean `namespaces`"),
    ] {
        let checked = check_block(&format!("kubernetes cluster.local {{\n{option}\n}}"));
        checked.expect_code(1).says(message).says("Corefile:3");
    }
    check_block("kubernetes in-addr.arpa 10.96.0.0/16").expect_code(1).says("not a reverse zone");
    check_block("kubernetes {\nnamespaces a\nnamespace_labels b\n}")
        .expect_code(1)
        .says("exclude each other");
    check_block("kubernetes .svc cluster.local").success().says("`.svc` is not a zone");
    check_block("kubernetes {\nzonal\nnoendpoints\n}").expect_code(1).says("exclude each other");
    check_block("k8s_external example.test").expect_code(1).says("needs `kubernetes`");
    for (option, message) in [("ttl 3601", "0 to 3600"), ("apex .", "a label"), ("x", "`x`")] {
        let block = format!("kubernetes cluster.local\nk8s_external a.test {{\n{option}\n}}");
        check_block(&block).expect_code(1).says(message);
    }
    check_block("autopath @other").expect_code(1).says("@kubernetes");
    check_block("autopath @kubernetes\nkubernetes cluster.local").success().says("pods verified");
}

#[test]
fn missing_credentials_stop_the_daemon_but_not_a_check() {
    check_block("kubernetes cluster.local").success().says("no service account");
    Daemon::block("kubernetes cluster.local").finish().expect_code(1).says("add `kubeconfig FILE`");
    let directive = "kubernetes cluster.local {\nkubeconfig absent.yaml\n}";
    Daemon::block(directive).finish().expect_code(1).says("absent.yaml");
}

#[test]
fn a_credential_program_that_hangs_is_reported() {
    let program = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "sh",
        "args": ["-c", "while kill -0 $PPID; do sleep 1; done"],
    });
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": {"server": format!("https://{}", free_address())}}],
        "users": [{"name": "a", "user": {"exec": program}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    });
    let daemon = Daemon::block("kubernetes cluster.local {\nkubeconfig k\nstartup_timeout 10ms\n}")
        .file("k", &kubeconfig.to_string())
        .start();
    throughout(Duration::from_secs(25), || {
        assert_eq!(daemon.lookup("web.shop.svc.cluster.local").response_code, ServFail);
    });
    daemon.wait_for_log("does the kubeconfig's `exec` program hang?");
}

#[test]
fn other_names_are_served_while_the_api_server_is_absent() {
    let (upstream, ready, absent) =
        (Upstream::answering("192.0.2.1"), free_address(), free_address());
    let options =
        format!("endpoint http://{absent}\nstartup_timeout 10ms\nfallthrough in-addr.arpa");
    let directive = format!("kubernetes cluster.local in-addr.arpa {{\n{options}\n}}");
    let daemon =
        Daemon::block(&format!("ready {ready}\n{directive}\nforward . {upstream}")).start();

    assert_eq!(outcome(&daemon, "example.test", A), "192.0.2.1");
    assert_eq!(outcome(&daemon, "1.2.0.192.in-addr.arpa", A), "192.0.2.1");
    let reply = daemon.lookup("web.shop.svc.cluster.local");
    assert_eq!((reply.response_code, reply.extended_error().unwrap().0), (ServFail, 14));
    let response = http_get(ready, "/ready").unwrap();
    assert_eq!((response.status, response.body.trim()), (503, "kubernetes"));
    daemon.wait_for_log(&format!("cannot list services: no connection to http://{absent}"));
    assert!(warnings(&daemon).contains("Connection refused"));
}

#[test]
fn autopath_walks_the_search_path_of_a_file() {
    let upstream = Upstream::new(|request| match (request.name().as_str(), request.kind()) {
        ("near.one.test" | "near.two.test" | "far.two.test" | "bare.example", A) => {
            request.answer("192.0.2.1", 300)
        }
        ("far.two.test", _) => request.deny(NoError, 300),
        _ => request.deny(NXDomain, 300),
    });
    let metrics = free_address();
    let daemon =
        Daemon::block(&format!("prometheus {metrics}\nautopath search.conf\nforward . {upstream}"))
            .file("search.conf", "search one.test two.test\n")
            .start();

    assert_eq!(daemon.lookup("near.one.test").data(), ["192.0.2.1"]);
    let reply = daemon.lookup("Far.One.test");
    assert_eq!(reply.data(), ["far.two.test.", "192.0.2.1"]);
    assert_eq!(reply.queries[0].name.to_ascii(), "Far.One.test.");
    assert_eq!(reply.answers[0].name, name("far.one.test"));
    assert_eq!(outcome(&daemon, "far.one.test", AAAA), "NODATA");
    assert_eq!(daemon.lookup("bare.example.one.test").data(), ["bare.example.", "192.0.2.1"]);
    let reply = daemon.lookup("none.one.test");
    assert_eq!((reply.response_code, &reply.queries[0].name), (NXDomain, &name("none.one.test")));
    assert_eq!(outcome(&daemon, "bare.example.two.test", A), "NXDOMAIN");

    let page = scrape(metrics);
    assert_eq!(page.metric("coredns_autopath_success_total", &[]), Some(4.0));
}
