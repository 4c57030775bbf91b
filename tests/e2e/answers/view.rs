use super::*;

const INSIDE: &str = "127.0.0.7";
const IS_INSIDE: &str = "incidr(client_ip(), '127.0.0.4/30')";

/// A block on the daemon's port. It has a view unless `view` is empty.
fn block(zone: &str, view: &str, expression: &str, directives: &str) -> String {
    let view = if view.is_empty() {
        String::new()
    } else {
        format!("view {view} {{\nexpr {expression}\n}}")
    };
    format!("{zone}:@port {{\nbind 127.0.0.1\n{view}\n{directives}\n}}\n")
}

fn inside_and_outside(directives: &str) -> String {
    block(".", "inside", IS_INSIDE, directives) + &block(".", "", "", directives)
}

fn saying(text: &str) -> String {
    format!("template ANY ANY {{\nanswer \"{{{{ .Name }}}} TXT {text}\"\n}}")
}

#[test]
fn the_first_block_whose_view_holds_takes_the_query_and_then_shorter_zones_are_tried() {
    let corefile = [
        block("sub.a.test", "any-sub", "true", &saying("sub")),
        block("a.test", "tcp", "proto() == 'tcp'\nexpr do()", &saying("tcp")),
        block("a.test", "inside", IS_INSIDE, &saying("inside")),
        block(".", "www", r"name() matches '^www\\.'", &saying("www")),
    ];
    let daemon = Daemon::corefile(&corefile.concat()).start();
    let (inside, question) = (daemon.tcp().source(INSIDE), query("WWW.a.test", TXT));
    assert_eq!(inside.ask(&question.clone().with_dnssec_ok()).data(), ["tcp"]);
    assert_eq!(inside.ask(&question).data(), ["inside"]);
    assert_eq!(daemon.ask(&question).data(), ["www"]);
    assert_eq!(daemon.lookup("ftp.a.test").response_code, Refused);
    assert_eq!(inside.ask(&query("sub.a.test", TXT)).data(), ["sub"]);
    assert_eq!(inside.ask(&query("sub.a.test", RecordType::DS)).data(), ["inside"]);
}

#[test]
fn an_alias_is_followed_in_the_clients_own_view() {
    let alias = "template IN A {\nanswer \"{{ .Name }} CNAME target.example\"\n}";
    let hosts = |address| format!("hosts {{\n{address} target.example\n}}");
    let corefile = [
        block("test", "", "", alias),
        block(".", "inside", IS_INSIDE, &hosts("192.0.2.1")),
        block(".", "", "", &hosts("192.0.2.2")),
    ];
    let daemon = Daemon::corefile(&corefile.concat()).start();
    assert_eq!(daemon.udp().source(INSIDE).lookup("a.test").ips(), ["192.0.2.1"]);
    assert_eq!(daemon.lookup("a.test").ips(), ["192.0.2.2"]);
}

/// Each cached entry's name and view.
fn cached(daemon: &Daemon) -> Vec<String> {
    let listing = daemon.run(&["cache", "list", "--json"]).success().json();
    let entries = listing["entries"].as_array().unwrap().iter();
    entries.map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["view"])).collect()
}

#[test]
fn blocks_that_differ_only_in_their_view_never_share_cached_answers() {
    let upstream = Upstream::answering("192.0.2.1");
    let corefile = inside_and_outside(&format!("cache {{\nserve_stale\n}}\nforward . {upstream}"));
    let mut daemon = Daemon::corefile(&corefile).start();
    let inside = daemon.udp().source(INSIDE);
    inside.lookup("both.test");
    inside.lookup("inner.test");
    upstream.script(|request| request.answer("192.0.2.2", 300));
    daemon.lookup("both.test");
    daemon.lookup("outer.test");
    upstream.script(|request| request.reply(Refused));
    let assert_apart = |daemon: &Daemon| {
        let expected = [
            "both.test. null",
            "both.test. \"inside\"",
            "inner.test. \"inside\"",
            "outer.test. null",
        ];
        assert_eq!(cached(daemon), expected);
        assert_eq!(inside.lookup("both.test").ips(), ["192.0.2.1"]);
        assert_eq!(daemon.lookup("both.test").ips(), ["192.0.2.2"]);
    };
    assert_apart(&daemon);
    daemon.run(&["cache", "list"]).says("VIEW").says(" inside ");

    daemon.write("Corefile", &(block("new.test", "", "", &saying("new")) + &corefile));
    daemon.signal(Signal::USR1);
    eventually("the reload", || daemon.ask(&query("new.test", TXT)).data() == ["new"]);
    assert_apart(&daemon);

    let successor = daemon.spawn_successor(2);
    assert!(daemon.switch_to(successor).wait_for_exit().success());
    assert_apart(&daemon);

    daemon.signal(Signal::TERM);
    daemon.wait_for_exit();
    daemon.restart();
    daemon.wait_for_log("restored");
    assert_apart(&daemon);

    // The same name for other clients is another view.
    daemon.write("Corefile", &corefile.replace("0.4/30", "0.0/8"));
    let successor = daemon.spawn_successor(2);
    daemon.switch_to(successor).wait_for_exit();
    assert_eq!(cached(&daemon), ["both.test. null", "outer.test. null"]);
}

#[test]
fn pending_questions_of_two_views_are_not_coalesced() {
    let (upstream, gate) = Upstream::gated("192.0.2.1");
    let daemon = Daemon::corefile(&inside_and_outside(&format!("forward . {upstream}"))).start();
    let inner = daemon.udp().source(INSIDE).send(&query("a.test", A));
    upstream.wait_for_query("a.test");
    // Its spelling tells the second from a retry of the first.
    let outer = daemon.udp().send(&query("A.test", A));
    let is_second = |it: &Request| it.message.queries[0].name.to_string() == "A.test.";
    eventually("the second question", || upstream.queries().iter().any(is_second));
    gate.open();
    assert_eq!([inner.receive().ips(), outer.receive().ips()], [["192.0.2.1"]; 2]);
}

#[test]
fn metrics_and_the_query_command_name_the_view() {
    let endpoint = free_address();
    let directives =
        format!("prometheus {endpoint}\ncache\nacl {{\nblock type MX\n}}\n{}", saying("x"));
    let daemon = Daemon::corefile(&inside_and_outside(&directives)).start();
    for kind in [TXT, MX] {
        daemon.udp().source(INSIDE).ask(&query("a.test", kind));
    }
    daemon.ask(&query("a.test", TXT));
    let page = scrape(endpoint);
    let series = [
        ("coredns_dns_requests_total", "type=\"TXT\""),
        ("coredns_cache_misses_total", "zones=\".\""),
        ("coredns_acl_allowed_requests_total", "server="),
        ("coredns_template_matches_total", "zone=\".\""),
        ("coredns_plugin_enabled", "name=\"cache\""),
    ];
    for (name, label) in series {
        for view in ["view=\"inside\"", "view=\"\""] {
            assert_eq!(page.metric(name, &[label, view]), Some(1.0), "{name} {view}");
        }
    }
    assert_eq!(page.metric("coredns_acl_blocked_requests_total", &["view=\"inside\""]), Some(1.0));

    daemon.run(&["query", "a.test", "--client", INSIDE]).says("., view inside (");
    assert_eq!(
        daemon.run(&["query", "a.test", "--client", INSIDE, "--json"]).json()["view"],
        "inside"
    );
    assert!(daemon.run(&["query", "a.test", "--json"]).json()["view"].is_null());
}

#[test]
fn mistakes_are_named() {
    let view = |expression: &str| format!("view v {{\nexpr {expression}\n}}");
    assert_refused(&[
        ("view", "usage: view NAME"),
        ("view a\nview b", "only once"),
        ("view a {\nexp true\n}", "did you mean `expr`?"),
        (&view("port() == 53"), "`==` cannot take (string, int)"),
        (&view("type() == \"A\""), "put strings in single quotes"),
        (&view(&"(".repeat(1000)), "nested too deeply"),
    ]);
    check_block(&view("name()")).says("gives string, and so is never true").success();
    check_block(&view("incidr(client_ip(), '10.0.0.0')")).says("is not a network").success();
    let (plain, with_view) = (". {\nwhoami\n}\n", format!(". {{\n{}\n}}\n", view("true")));
    check(&format!("{plain}{with_view}")).says("takes every query for .").success();
    check(&format!("{with_view}{plain}{plain}")).says("already served").expect_code(1);
}

#[test]
fn a_typed_name_means_its_ascii_form_and_one_that_cannot_match_gives_a_warning() {
    let view = |expression: &str| format!("view v {{\nexpr {expression}\n}}\nwhoami");
    let daemon = Daemon::block(&view("name() endsWith '.bücher.example.'")).start();
    assert_eq!(daemon.lookup("a.xn--bcher-kva.example").response_code, NoError);
    assert_eq!(daemon.lookup("a.example").response_code, Refused);
    for (expression, advice) in [
        ("name() endsWith 'corp.example'", "write 'corp.example.'"),
        ("'Up.test.' == name()", "write 'up.test.'"),
        ("type() in ['A', 'aaaa']", "write 'AAAA'"),
    ] {
        check_block(&view(expression)).success().says(advice);
    }
}
