//! What `doctor` learns by asking nameservers and the daemon.

use super::host::*;
use crate::support::*;

/// A host with no Kubernetes, whose files name only these servers.
fn host_asking(servers: &[&dyn ToString], more: &str) -> Host {
    let lines = servers.iter().map(|server| format!("nameserver {}\n", server.to_string()));
    Host::plain().with(RESOLVED, "").with(RESOLV_CONF, &(String::from_iter(lines) + more))
}

/// Knows one name, and denies every other.
fn answering_only(name: &'static str, address: &'static str) -> Upstream {
    Upstream::new(move |request| match request.kind() {
        _ if request.name() != name => request.deny(NXDomain, 30),
        A => request.answer(address, 30),
        _ => request.deny(NoError, 30),
    })
}

#[test]
fn offline_sends_nothing() {
    let (first, second) = (Upstream::answering("192.0.2.1"), Upstream::replying(NXDomain));
    let host = host_asking(&[&first, &second], "search corp.test\n");
    host.sandbox.write("state/upstreams.conf", format!("nameserver {first}\n"));
    for name in ["git.corp.test", "web.shop.svc.cluster.local"] {
        let report = host.offline(&["--name", name]);
        for id in ["upstreams-disagree", "search-domain-swallows", "upstream-unreachable"] {
            report.skips(id, "--offline");
        }
    }
    assert!(first.traffic().is_empty() && second.traffic().is_empty());
}

#[test]
fn nameservers_that_disagree() {
    let (id, name) = ("upstreams-disagree", ["--name", "git.corp.test"]);
    let (public, private) =
        (Upstream::replying(NXDomain), answering_only("git.corp.test", "192.0.2.1"));
    let report = host_asking(&[&public, &private], "").online(&name);
    let fix = report.finds("error", id, &["NXDOMAIN", "answers 192.0.2.1", "at random"]);
    assert!(fix.ends_with(&format!("override set {private}")), "{fix}");

    let (twin, other) = (
        answering_only("git.corp.test", "192.0.2.1"),
        answering_only("git.corp.test", "192.0.2.2"),
    );
    host_asking(&[&private, &other], "").online(&name).finds("warning", id, &["192.0.2.2"]);
    let agreed = host_asking(&[&private, &twin], "").online(&name);
    agreed.passes(id);
    agreed.passes("name-not-found");

    let unknown = host_asking(&[&public, &private], "").online(&["--name", "wiki.corp.test"]);
    unknown.passes(id);
    unknown.finds("warning", "name-not-found", &["no nameserver knows wiki.corp.test"]);
}

#[test]
fn a_search_domain_that_answers_for_anything() {
    let id = "search-domain-swallows";
    let server = Upstream::new(|request| match request.kind() {
        A if request.is_under("wild.test") => request.answer("192.0.2.9", 30),
        _ if request.is_under("wild.test") || request.is_under("empty.test") => {
            request.deny(NoError, 30)
        }
        _ if request.is_under("broken.test") => request.reply(ServFail),
        _ => request.deny(NXDomain, 30),
    });
    let report = host_asking(&[&server], "search fine.test empty.test wild.test\n").online(&[]);
    report.finds("warning", id, &["search domain empty.test", "musl"]);
    report.finds("warning", id, &["search domain wild.test", "192.0.2.9"]);
    assert!(!report.0.to_string().contains("fine.test"));

    host_asking(&[&server], "search fine.test .\n").online(&[]).passes(id);
    host_asking(&[&server], "search broken.test\n").online(&[]).skips(id, "broken.test");
}

#[test]
fn nameservers_that_do_not_answer() {
    let id = "upstream-unreachable";
    let (alive, closed) = (Upstream::replying(Refused), free_address());
    host_asking(&[&alive], "").online(&[]).passes(id);
    let report = host_asking(&[&closed, &alive], "").online(&[]);
    let fix = report.finds("warning", id, &[&format!("{closed} (/etc/resolv.conf:1)"), "refused"]);
    assert!(fix.ends_with(&format!("override set {alive}")), "{fix}");

    let host = host_asking(&[&alive], "");
    host.sandbox.write("state/upstreams.conf", format!("forward corp.test {closed}\n"));
    let fix = host.online(&[]).finds("error", id, &["line 1 of the override"]);
    assert!(fix.contains("--zone corp.test"), "{fix}");
}

#[test]
fn a_silent_nameserver_is_asked_again() {
    let silent = Upstream::silent();
    host_asking(&[&silent], "").online(&[]).finds("error", "upstream-unreachable", &["no reply"]);
    assert!((2..=6).contains(&silent.traffic().len()), "{} queries", silent.traffic().len());
}

#[test]
fn the_host_is_asked_for_a_cluster_name() {
    let name = ["--name", "web.shop.svc.cluster.local"];
    let outside = Upstream::replying(NXDomain);
    let report = host_asking(&[&outside], "").online(&name);
    report.finds("warning", "name-not-found", &["does not send cluster.local", "NXDOMAIN"]);

    let inside = answering_only("kubernetes.default.svc.cluster.local", "192.0.2.1");
    host_asking(&[&inside], "").online(&name).lacks("name-not-found");
}

#[test]
fn the_daemon_supplies_its_loops_and_dead_upstreams() {
    let good = Upstream::replying(NXDomain);
    let daemon = Daemon::block(&format!("forward . {good}")).start();
    let host = host_asking(&[&good], "");
    let state = daemon.sandbox().state_dir();
    let state = ["--state-dir", state.to_str().unwrap()];
    host.offline(&state).passes("loop");
    host.online(&state).passes("upstream-unreachable");

    let closed = free_address();
    daemon.edit_override(&format!("set {daemon} {closed} {good}"));
    daemon.wait_for_state(".", daemon.address, "looping");
    daemon.lookup("example.test");
    daemon.wait_for_state(".", closed, "down");
    let report = host.offline(&state);
    report.finds("error", "loop", &[&daemon.to_string(), "upstreams.conf:1"]);
    report.finds("warning", "upstream-unreachable", &[&closed.to_string(), "says the daemon"]);
}

#[test]
fn a_nameserver_that_turns_this_host_away_is_named_as_refusing() {
    let denying = Upstream::new(|request| request.bare_header(Refused));
    host_asking(&[&denying], "").online(&[]).finds("error", "upstream-unreachable", &["refuses"]);
}

#[test]
fn the_daemon_supplies_an_upstream_that_fails_nearly_everything() {
    let (failing, good) = (Upstream::replying(ServFail), Upstream::answering("192.0.2.1"));
    let daemon =
        Daemon::forwarding_to(&good).override_file(&format!("nameserver {failing} {good}")).start();
    (0..10).for_each(|_| drop(daemon.lookup(&fresh_name("test"))));
    let state = daemon.sandbox().state_dir();
    let report = host_asking(&[&good], "").online(&["--state-dir", state.to_str().unwrap()]);
    let fix =
        report.finds("warning", "upstream-unreachable", &["nearly every query with SERVFAIL"]);
    assert!(fix.ends_with(&format!("override set {good}")), "{fix}");
}

#[test]
fn a_firewall_that_answers_only_its_own_names_is_not_reported() {
    let firewall = Upstream::new(|r| (r.name() == "own.test").then(|| r.answer("192.0.2.1", 30)));
    let daemon = Daemon::forwarding_to(&firewall).start();
    daemon.lookup("own.test");
    let (state, good) = (daemon.sandbox().state_dir(), Upstream::answering("192.0.2.1"));
    host_asking(&[&good], "")
        .online(&["--state-dir", state.to_str().unwrap()])
        .passes("upstream-unreachable");
}
