//! node-cache's flags, placeholders and stub domains, with the node's network left alone.

use super::*;

const ON_LOOPBACK: &str =
    "-localip 127.0.0.1,127.0.0.2 -dns.port @port -setupinterface=false -setupiptables=false";
const TEMPLATE: &str = ". {
bind __PILLAR__LOCAL__DNS__ __PILLAR__DNS__SERVER__
forward . __PILLAR__UPSTREAM__SERVERS__ {
force_tcp
}
}";

fn with_upstream(flags: &str, template: &str, upstream: &Upstream) -> DaemonBuilder {
    node_cache(&format!("{ON_LOOPBACK} {flags}"), template)
        .file("kube-dns/upstreamNameservers", &format!(r#"["{upstream}"]"#))
}

#[test]
fn placeholders_are_filled_in_and_named_upstreams_are_asked_over_udp() {
    let (upstream, metrics) = (Upstream::answering("192.0.2.1"), free_address());
    let template = TEMPLATE.replace("forward", "prometheus __PROMETHEUS__ENDPOINT__\nforward");
    let flags = format!(
        "-prometheus-listen-address {metrics} -conf /etc/Corefile -corefile x -syncinterval 60ns \
         -interfacename dns0 -health-port 8081 -skipteardown -pidfile pid -upstreamsvc other"
    );
    let daemon = with_upstream(&flags, &template, &upstream).start();
    let second = Client::udp(format!("127.0.0.2:{}", daemon.address.port()).parse().unwrap());
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.1"]);
    assert_eq!(second.lookup("b.test").ips(), ["192.0.2.1"]);
    assert_eq!(upstream.queries_for("b.test")[0].protocol, Protocol::Udp);
    assert!(scrape(metrics).body.contains("coredns_dns_requests_total"));
    assert_eq!(daemon.sandbox().read("pid"), format!("{}\n", daemon.pid()));
}

#[test]
fn stub_domains_are_followed_and_broken_ones_leave_the_last_good_in_force() {
    let (public, private) = (Upstream::answering("192.0.2.1"), Upstream::answering("192.0.2.2"));
    let errors = free_address();
    let flags = format!("-reloadwithsignal -metrics-listen-address {errors}");
    let daemon = with_upstream(&flags, TEMPLATE, &public).start();
    assert_eq!(daemon.lookup("a.corp.test").ips(), ["192.0.2.1"]);
    daemon.write("kube-dns/stubDomains", &format!(r#"{{"corp.test": ["{private}"]}}"#));
    daemon.wait_for_answer("corp.test", "192.0.2.2");

    for (broken, cause) in [
        (r#"{"corp.test": ["127.0.0.1\nwhoami"]}"#, "is not a nameserver"),
        (r#"{"a.test {": ["127.0.0.1"]}"#, "is not a domain"),
        ("{", "EOF while parsing"),
    ] {
        daemon.write("kube-dns/stubDomains", broken);
        wait_for_warning(&daemon, cause);
        daemon.wait_for_answer("corp.test", "192.0.2.2");
    }
    let page = scrape(errors);
    let count = page.metric("coredns_nodecache_setup_errors_total", &[r#"errortype="configmap""#]);
    assert_eq!(count, Some(3.0));
    assert!(!page.body.contains("unloop_upstream_up"), "{}", page.body);
}

#[test]
fn without_a_template_the_finished_corefile_runs() {
    let flags = format!("{ON_LOOPBACK} -basecorefile missing -conf finished");
    let daemon = node_cache(&flags, "").file("finished", ". {\nbind 127.0.0.1\nwhoami\n}").start();
    assert_eq!(daemon.lookup("a.test").response_code, NoError);
    assert_eq!(daemon.status()["corefile"], "finished");
    wait_for_warning(&daemon, "127.0.0.2 do not reach unloop: the Corefile does not listen there");
}

#[test]
fn a_placeholder_that_cannot_be_filled_in_is_an_error_that_names_it() {
    let template = ". {\nbind 127.0.0.1\nforward . __PILLAR__CLUSTER__DNS__\n}";
    let refusal = |daemon: DaemonBuilder| daemon.finish().expect_code(1);
    refusal(Daemon::corefile(template))
        .says("`__PILLAR__CLUSTER__DNS__` is a placeholder")
        .says("-localip");
    refusal(node_cache(&format!("{ON_LOOPBACK} -upstreamsvc my-dns"), template))
        .says("$MY_DNS_SERVICE_HOST holds no address");
    refusal(node_cache(ON_LOOPBACK, "__PILLAR__DNS__DOMAIN__ {\nwhoami\n}"))
        .says("`__PILLAR__DNS__DOMAIN__` is a placeholder that is not filled in");
    refusal(node_cache(ON_LOOPBACK, "")).says("no server block");
}

#[test]
fn check_accepts_a_template_and_says_so() {
    let template = TEMPLATE.replacen('.', "__PILLAR__DNS__DOMAIN__:53", 1)
        + "\n. {\nhealth __PILLAR__LOCAL__DNS__:8080\nforward . __PILLAR__CLUSTER__DNS__\n}";
    let sandbox = Sandbox::new();
    sandbox.check(&template).success().says("ok as a template, which runs only with -localip");
    assert_eq!(sandbox.run(&["check", "--json"]).json()["template"], true);
    sandbox.check(&template.replace("force_tcp", "force_udp")).expect_code(1).says("Corefile:4");
    assert!(!sandbox.check_block("whoami").success().stdout.contains("template"));
}

#[test]
fn wrong_flags_are_usage_errors() {
    for (flags, cause) in [
        ("-localip 169.254.20.300", "no IP address"),
        ("-localip __PILLAR__LOCAL__DNS__", "is a placeholder"),
        ("-localip 0.0.0.0", "pods cannot ask"),
        ("-localip ,", "1 to 16 addresses"),
        ("-upstreamsvc kube-dns", "--localip"),
        ("-localip 127.0.0.1 -interfacename a-name-that-is-too-long", "1 to 15"),
        ("-localip 127.0.0.1 -syncinterval 0", "seconds"),
    ] {
        node_cache(flags, "not a Corefile {").finish().expect_code(2).says(cause);
    }
}
