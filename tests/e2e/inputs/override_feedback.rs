//! What `override set` tells its user, and what a mistake in it costs.

use std::time::Duration;

use super::*;

#[track_caller]
fn set(daemon: &Daemon, words: &str) -> CommandOutput {
    daemon.run(&Vec::from_iter(["override", "set"].into_iter().chain(words.split(' ')))).success()
}

#[test]
fn a_change_is_in_force_when_the_command_returns() {
    let [stock, first, _] = upstreams();
    let daemon = Daemon::block(&format!("cache {{\nserve_stale\n}}\nforward . {stock}")).start();
    for _ in 0..5 {
        assert_eq!(set(&daemon, &first.to_string()).stderr, "");
        assert_eq!(daemon.lookup("a.test").ips(), [FIRST]);
        daemon.edit_override("unset");
        assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);
    }
}

#[test]
fn an_upstream_that_does_not_work_is_saved_with_a_warning_and_its_undo() {
    let [stock, first, second] = upstreams();
    let daemon = Daemon::forwarding_to(&stock).start();
    let other = Daemon::forwarding_to(&daemon).start();
    let (silent, refusing) = (Upstream::silent(), Upstream::replying(Refused));
    set(&daemon, &format!("--zone corp.test {first} {second}"));
    let before = daemon.sandbox().read(OVERRIDE);
    for (option, upstream, problem) in [
        ("", silent.to_string(), "is silent"),
        ("--fallback ", refusing.to_string(), "refuses"),
        ("--zone corp.test ", free_address().to_string(), "refuses"),
        ("", daemon.to_string(), "is unloop itself"),
        ("", other.to_string(), "sends queries back"),
        ("", format!("tls://{}", free_address()), "refuses"),
        ("", format!("tls://{silent}"), "is silent"),
    ] {
        let warning = set(&daemon, &format!("{option}{upstream} {stock}")).stderr;
        assert!(warning.contains(&format!("upstream {upstream} {problem}")), "{warning}");
        assert!(!warning.contains(&format!("upstream {stock}")), "{warning}");
        assert!(daemon.sandbox().read(OVERRIDE).contains(&upstream));

        let undo = warning.split_once("To undo it: ").expect(&warning).1;
        let script = format!("unloop() {{ {UNLOOP} \"$@\"; }}; {undo}");
        run(daemon.sandbox().command("sh").args(["-c", &script])).success();
        assert_eq!(daemon.sandbox().read(OVERRIDE).replace("test.", "test"), before);
    }
}

#[test]
fn upstreams_are_tried_without_a_daemon_unless_that_is_turned_off() {
    let (sandbox, refusing) = (Sandbox::new(), Upstream::replying(Refused));
    let address = refusing.to_string();
    let unchecked = sandbox.run(&["override", "set", "--fallback", "--no-check", &address]);
    assert!(unchecked.success().stderr.is_empty() && refusing.traffic().is_empty());
    let checked = sandbox.run(&["override", "set", "--json", &address]).success().says("REFUSED");
    assert_eq!(checked.says("unloop override unset").json()["upstreams"][0]["address"], address);
}

#[test]
fn a_daemon_that_reads_another_file_is_pointed_out() {
    let [stock, first, _] = upstreams();
    let daemon = Daemon::forwarding_to(&stock).start();
    set(&daemon, &format!("{first} --override other.conf")).says("not in force");
}

#[test]
fn old_answers_are_stale_ones_until_the_new_upstream_has_answered() {
    for mode in ["immediate", "verify 1ms 30 30s", "immediate\nserve_stale_policy prefer_positive"]
    {
        let (stock, new) = (Upstream::answering(STOCK), Upstream::replying(Refused));
        let cache = format!("cache {{\nserve_stale 1h {mode}\n}}");
        let daemon = Daemon::block(&format!("{cache}\nforward . {stock}")).start();
        ["a.test", "b.test"].iter().for_each(|name| drop(daemon.lookup(name)));
        set(&daemon, &free_address().to_string());
        assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);
        set(&daemon, &new.to_string());
        assert_eq!(daemon.lookup("a.test").ips(), [STOCK]);

        new.script(|request| {
            std::thread::sleep(Duration::from_millis(30));
            request.deny(NXDomain, 300)
        });
        assert_eq!(daemon.lookup("a.test").response_code, NXDomain);
        new.script(|request| request.reply(Refused));
        assert_eq!(daemon.lookup("b.test").response_code, Refused);
        set(&daemon, &free_address().to_string());
        assert_eq!(daemon.lookup("b.test").response_code, ServFail, "it does not come back");
    }
}

#[test]
fn without_serve_stale_old_answers_go_at_once() {
    let stock = Upstream::answering(STOCK);
    let daemon = Daemon::block(&format!("cache\nforward . {stock}")).start();
    daemon.lookup("a.test");
    set(&daemon, &free_address().to_string());
    assert_eq!(daemon.lookup("a.test").response_code, ServFail);
}

#[test]
fn an_upstream_is_unproven_until_it_replies() {
    let upstream = Upstream::silent();
    let daemon = Daemon::forwarding_to(&upstream).start();
    daemon.run(&["status"]).says("unproven");
    assert_eq!(daemon.upstream_row(".", &upstream)["state"], "healthy");
    upstream.script(|request| request.answer(FIRST, 300));
    daemon.lookup("a.test");
    daemon.run(&["status"]).says("healthy");
}

#[test]
fn the_log_and_a_metric_say_what_the_override_is() {
    let ([stock, first, second], http) = (upstreams(), free_address());
    let daemon = Daemon::block(&format!("prometheus {http}\nforward . {stock}")).start();
    let digest = || {
        let digest = daemon.status()["override_digest"].as_str().unwrap().to_owned();
        let page = scrape(http).body;
        let series =
            Vec::from_iter(page.lines().filter(|it| it.starts_with("unloop_override_info")));
        assert_eq!(series, [format!("unloop_override_info{{digest=\"{digest}\"}} 1")]);
        digest
    };
    assert_eq!(digest(), "none");
    set(&daemon, &format!("{first} {second}"));
    let in_order = digest();
    daemon.wait_for_log(&format!("with digest {in_order}: forward . {first} {second}"));
    set(&daemon, &format!("{second} {first}"));
    assert_ne!(digest(), in_order);
    daemon.write(OVERRIDE, &format!("# The same, in other words.\nforward . {first}, {second}\n"));
    eventually("the first digest", || daemon.status()["override_digest"] == *in_order);
}
