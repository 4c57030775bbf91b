//! `unloop top`.

use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::*;

/// Runs `unloop top` with these arguments, and repeats `traffic` meanwhile.
fn watch(daemon: &Daemon, arguments: &str, mut traffic: impl FnMut()) -> CommandOutput {
    let arguments: Vec<_> = ["top"].into_iter().chain(arguments.split(' ')).collect();
    thread::scope(|scope| {
        let top = scope.spawn(|| daemon.run(&arguments));
        while !top.is_finished() {
            traffic();
        }
        top.join().unwrap().success()
    })
}

fn column<'a>(report: &'a Value, list: &str, field: &str) -> Vec<&'a str> {
    report[list].as_array().unwrap().iter().map(|row| row[field].as_str().unwrap_or("-")).collect()
}

fn upstream() -> Upstream {
    Upstream::new(|request| match &*request.name() {
        "broken.test" => request.reply(ServFail),
        "slow.test" => {
            thread::sleep(Duration::from_millis(300));
            request.answer("192.0.2.1", 300)
        }
        name if name.ends_with(".local") || name == "gone.test" => request.deny(NXDomain, 300),
        _ => request.answer("192.0.2.1", 300),
    })
}

#[test]
fn a_report_has_the_busiest_first_and_the_right_shares() {
    let upstream = upstream();
    let daemon = Daemon::block(&format!("cache {{\nservfail 0s\n}}\nforward . {upstream}")).start();
    let (busy, quiet) = (daemon.udp().source("127.0.0.7"), daemon.tcp().source("127.0.0.8"));
    let traffic = || {
        (0..6).for_each(|_| _ = busy.lookup("Busy.test"));
        (0..2).for_each(|_| _ = busy.lookup("a.test.svc.cluster.local"));
        quiet.lookup("gone.test");
        quiet.lookup("broken.test");
    };
    traffic();

    let report = watch(&daemon, "--for 2500ms --json", traffic).json();
    assert_eq!(column(&report, "clients", "address"), ["127.0.0.7", "127.0.0.8"]);
    assert_eq!(column(&report, "names", "name")[..2], ["busy.test.", "a.test.svc.cluster.local."]);
    assert_eq!(column(&report, "failures", "name"), ["broken.test."]);
    assert_eq!(column(&report, "failures", "rcode"), ["SERVFAIL"]);
    // Counting begins and ends within a round.
    let queries = report["queries"].as_f64().unwrap();
    for (figure, share) in [
        (&report["hit_ratio"], 0.9),
        (&report["search_miss_share"], 0.2),
        (&report["failure_share"], 0.1),
        (&report["clients"][0]["share"], 0.8),
        (&report["names"][0]["share"], 0.6),
    ] {
        assert!((figure.as_f64().unwrap() - share).abs() < 0.001 + 5.0 / queries, "{report:#}");
    }
    let rate = queries / report["seconds"].as_f64().unwrap();
    assert!((report["per_second"].as_f64().unwrap() / rate - 1.0).abs() < 0.01);
    assert_eq!(report["all_clients_are_coredns"], false);
}

#[test]
fn slow_replies_are_listed_with_their_upstream() {
    let upstream = upstream();
    let daemon = Daemon::forwarding_to(&upstream).start();
    let report = watch(&daemon, "--for 2s --json", || _ = daemon.lookup("slow.test")).json();
    assert_eq!(column(&report, "slow", "name"), ["slow.test."]);
    assert_eq!(column(&report, "slow", "upstream"), [upstream.to_string()]);
    assert!(report["slow"][0]["waited_ms"].as_f64().unwrap() >= 300.0);
    assert_eq!(report["hit_ratio"], Value::Null);
}

#[test]
fn a_flood_of_random_names_shows_its_client_and_its_domain() {
    let upstream = upstream();
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    let flood = daemon.udp().source("127.0.0.9");
    let mut odd = query("x.test", A);
    odd.queries[0].name = Name::from_labels([&b"\x1b[2J"[..], &[b'x'; 63], b"test"]).unwrap();
    let output = watch(&daemon, "--for 2s", || {
        (0..10).for_each(|_| _ = flood.lookup(&fresh_name("flood.test")));
        daemon.ask(&odd);
    });
    let text = output.says("/s for *.flood.test.").stdout;
    let first_row =
        |title| text.lines().skip_while(|line| !line.starts_with(title)).nth(1).unwrap();
    assert!(first_row("CLIENTS").starts_with("127.0.0.9 "), "{text}");
    assert!(first_row("NAMES").starts_with(r"\027[2j.xxx"), "{text}");
    assert!(
        text.lines().all(|line| line.chars().count() <= 80 && !line.contains('\x1b')),
        "{text}"
    );
}

#[test]
fn watchers_are_limited_and_one_that_is_killed_frees_its_place() {
    let daemon = Daemon::block("whoami").start();
    let spawn = |_| {
        let mut command = daemon.sandbox().command(UNLOOP);
        command.args(["top", "--for", "1h"]);
        Process::spawn(command)
    };
    let watchers = [(); 5].map(spawn);
    let refused = wait_for("a refusal", || watchers.iter().find(|it| !it.is_running()));
    refused.wait_for_log("4 others are running `unloop top`");
    assert_eq!(daemon.status()["pid"], daemon.pid());
    drop(watchers);
    eventually("a free place", || daemon.run(&["top", "--for", "1ms"]).code == 0);
}

#[test]
fn bad_input_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run(&["top", "--for", "10"]).expect_code(2).says("as in 500ms");
    sandbox.run(&["top", "--for", "1s"]).expect_code(1).says("no daemon is running");
    let daemon = Daemon::block("whoami").start();
    let output = daemon.run(&["top", "--for", "1ms", "--kubeconfig", "missing"]);
    output.success().says("Pods are not named");
}

/// A tmux server of its own, with one window.
struct Terminal<'a>(&'a Sandbox);

impl Terminal<'_> {
    #[track_caller]
    fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = self.0.command("tmux");
        command.env("LANG", "C.UTF-8").args(["-f", "/dev/null", "-S", "tmux.socket"]);
        run(command.args(arguments)).success().stdout
    }

    #[track_caller]
    fn wait_for(&self, text: &str, mut meanwhile: impl FnMut()) -> String {
        wait_for(&format!("{text:?} on the screen"), || {
            meanwhile();
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text))
        })
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.command("tmux").args(["-S", "tmux.socket", "kill-server"]).output();
    }
}

#[test]
#[ignore = "needs tmux"]
fn the_live_view_works_in_a_terminal_and_gives_it_back() {
    let upstream = upstream();
    let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
    let terminal = Terminal(daemon.sandbox());
    let top = format!("sh -c 'echo $$ >top.pid; exec {UNLOOP} top'");
    let script = format!(
        "for run in 1 2 3; do before=$(stty -g); {top}; code=$?; \
         [ $before = $(stty -g) ] && echo run $run ended with $code; read line; done"
    );
    terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
    let client = daemon.udp().source("127.0.0.7");

    let screen = terminal.wait_for("SERVFAIL  broken.test.", || _ = client.lookup("broken.test"));
    for text in ["queries/s", "CLIENTS", "127.0.0.7", "NAMES", "SLOWEST REPLIES", "q: quit"] {
        assert!(screen.contains(text), "no {text} in:\n{screen}");
    }
    terminal.tmux(&["send-keys", "Space"]);
    terminal.wait_for("paused", || {});
    terminal.tmux(&["send-keys", "Space"]);
    for (columns, rows) in [("3", "2"), ("120", "40")] {
        terminal.tmux(&["resize-window", "-x", columns, "-y", rows]);
        terminal.wait_for("unl", || {});
    }
    let screen = terminal.wait_for("later.test.", || _ = client.lookup("later.test"));
    assert!(screen.lines().nth(39).unwrap().contains("q: quit"), "{screen}");

    for (run, key) in [(1, Some("q")), (2, Some("C-c")), (3, None)] {
        terminal.wait_for("CLIENTS", || {});
        match key {
            Some(key) => _ = terminal.tmux(&["send-keys", key]),
            None => {
                let pid = daemon.sandbox().read("top.pid").trim().parse().unwrap();
                let pid = rustix::process::Pid::from_raw(pid).unwrap();
                rustix::process::kill_process(pid, Signal::TERM).unwrap();
            }
        }
        let screen = terminal.wait_for(&format!("run {run} ended with 0"), || {});
        assert!(!screen.contains("CLIENTS"), "{screen}");
        terminal.tmux(&["send-keys", "Enter"]);
    }
}

#[cfg(feature = "kubernetes")]
#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and root"]
fn pods_are_named_and_coredns_is_recognised() {
    use serde_json::json;

    use crate::cluster::{Cluster, Options};

    in_namespace(|| {
        let flags = vec!["--disable-admission-plugins=ServiceAccount".to_owned()];
        let cluster = Cluster::start_with(Options { flags, ..Options::default() });
        let path = "/api/v1/namespaces/kube-system/pods";
        for (name, app, address, phase) in [
            ("coredns-1", "kube-dns", "10.42.0.2", "Running"),
            ("web", "web", "10.42.0.3", "Running"),
            ("yesterdays-job", "job", "10.42.0.3", "Succeeded"),
        ] {
            let spec = json!({"containers": [{"name": "main", "image": "none"}]});
            let metadata = json!({"name": name, "labels": {"k8s-app": app}});
            cluster.request("POST", path, &json!({"metadata": metadata, "spec": spec}));
            let status = json!({"phase": phase, "podIP": address, "podIPs": [{"ip": address}]});
            cluster.request("PATCH", &format!("{path}/{name}/status"), &json!({"status": status}));
            ip(&format!("address replace {address}/32 dev lo"));
        }
        let daemon =
            Daemon::block("whoami").env("KUBECONFIG", cluster.kubeconfig().display()).start();
        let ask_from = |address| _ = daemon.udp().source(address).lookup("a.test");

        let output = watch(&daemon, "--for 2s", || ask_from("10.42.0.2"));
        output.says("10.42.0.2  kube-system/coredns-1").says("All clients are CoreDNS");
        let traffic = || ["10.42.0.3", "10.42.0.3", "10.42.0.2"].into_iter().for_each(ask_from);
        let report = watch(&daemon, "--for 2s --json", traffic).json();
        assert_eq!(column(&report, "clients", "pod"), ["kube-system/web", "kube-system/coredns-1"]);
        assert_eq!(report["all_clients_are_coredns"], false);
    });
}

#[test]
fn a_report_outlasts_a_hand_over() {
    let mut daemon = Daemon::block("whoami").start();
    let (descriptors, mut command) = (daemon.descriptors(), daemon.sandbox().command(UNLOOP));
    command.args(["top", "--json", "--for", "6s"]);
    let top = Process::spawn(command);
    eventually("top to connect", || daemon.descriptors() > descriptors);
    daemon.switch_to(daemon.spawn_successor(1));
    while top.is_running() {
        daemon.lookup("after.test");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(top.wait_for_exit().success() && top.log().contains("after.test"), "{}", top.log());
}
