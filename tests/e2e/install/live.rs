//! `install` without `--root`: the real daemon, under a mock of systemd.

use std::fs;

use super::running_host::{RunningHost, client, write};
use super::*;
use crate::support::*;

const NODE: &str = "169.254.53.53";
const POD: &str = "10.42.0.2";

/// Starts CoreDNS in the pod's network, with the resolv.conf that k3s would hand it.
fn start_coredns(sandbox: &Sandbox, corefile: &str) -> Process {
    let drop_in = fs::read_to_string(K3S_DROP_IN).unwrap();
    let inherited = drop_in.lines().find_map(|line| line.strip_prefix("resolv-conf: ")).unwrap();
    write("/etc/netns/pod/resolv.conf", &fs::read_to_string(inherited).unwrap());
    sandbox.write("Corefile", corefile);
    let mut command = sandbox.command("ip");
    command.args(["netns", "exec", "pod", "coredns"]);
    let coredns = Process::spawn(command);
    coredns.wait_for_log("CoreDNS-");
    coredns
}

fn add_pod_network() {
    for words in [
        "netns add pod",
        "link add cni0 type veth peer name eth0 netns pod",
        "address add 10.42.0.1/24 dev cni0",
        "link set cni0 up",
        "-n pod address add 10.42.0.2/24 dev eth0",
        "-n pod link set eth0 up",
        "-n pod link set lo up",
        "-n pod route add default via 10.42.0.1",
    ] {
        ip(words);
    }
}

#[test]
#[ignore = "needs root and coredns"]
fn on_k3s_the_override_outlasts_a_reset_corefile_and_restarts() {
    let stock = without_kubernetes(&stock_corefile("k3s"));
    in_namespace(|| {
        let host = RunningHost::boot();
        let _private = Upstream::on_new_address("10.1.0.2", 53, "10.1.0.80");
        add_pod_network();
        write("/etc/coredns/NodeHosts", "");
        host.run("install k3s").success();

        let sandbox = Sandbox::new();
        let coredns = start_coredns(&sandbox, &stock.replace("errors", "errors\nlog"));
        assert_eq!(client(POD).lookup("public.example").ips(), ["192.0.2.1"]);
        host.run("override set 10.1.0.2").success();
        client(POD).wait_for_answer("corp.example", "10.1.0.80");

        drop(coredns);
        host.systemctl("restart unloop");
        let coredns = start_coredns(&sandbox, &stock);
        assert_eq!(client(POD).lookup("git.corp.example").ips(), ["10.1.0.80"]);
        host.run("status").success().says("10.1.0.2");

        host.run("override unset").success();
        client(POD).wait_for_answer("corp.example", "192.0.2.1");
        let _renewed = Upstream::on_new_address("192.168.1.2", 53, "192.0.2.2");
        write(HOST_RESOLV_CONF, "nameserver 192.168.1.2\n");
        client(POD).wait_for_answer("corp.example", "192.0.2.2");
        assert!(coredns.is_running());
    });
}

#[test]
#[ignore = "needs root"]
fn a_node_is_unwired_first_and_loses_the_service_only_when_told() {
    in_namespace(|| {
        let host = RunningHost::boot();
        let _cluster_dns = Upstream::on_new_address("10.43.0.10", 53, "10.43.0.1");
        let (before, resolv_conf) = (host.snapshot(), fs::read(HOST_RESOLV_CONF).unwrap());

        host.run("install k3s --take-over").success();
        assert_eq!(host.take_calls(), ["daemon-reload", "restart unloop", "daemon-reload"]);
        assert_eq!(client(NODE).lookup("web.default.svc.cluster.local").ips(), ["10.43.0.1"]);
        ip("route add local 203.0.113.9 dev lo");
        assert_eq!(client(NODE).source("203.0.113.9").lookup("a.test").response_code, Refused);
        host.run("install k3s").success();
        assert_eq!(host.take_calls(), ["start unloop"]);

        host.run("override set 192.168.1.1").success();
        host.run("uninstall k3s").success().says("unloop uninstall k3s --now");
        assert_eq!(fs::read(HOST_RESOLV_CONF).unwrap(), resolv_conf);
        assert!(!Path::new(K3S_DROP_IN).exists());
        assert!(Path::new(POD_RESOLV_CONF).exists(), "a running kubelet still reads it");
        assert_eq!(client(NODE).lookup("a.test").ips(), ["192.0.2.1"]);

        host.run("uninstall k3s --now").success();
        assert_eq!(host.take_calls(), ["daemon-reload", "stop unloop", "daemon-reload"]);
        assert_eq!(host.snapshot(), before);
        assert!(!ip("address show").contains(NODE));
        assert!(Path::new("/var/lib/unloop/upstreams.conf").exists());
    });
}

#[test]
#[ignore = "needs root"]
fn the_host_is_not_handed_to_a_service_that_does_not_work() {
    in_namespace(|| {
        let host = RunningHost::boot();
        let before = host.snapshot();

        host.run("install k3s --take-over --upstream 127.0.0.1:9")
            .expect_code(1)
            .says("no upstream answers");
        host.run("install k3s --upstream 127.0.0.1:9").expect_code(1).says("no upstream answers");
        assert_eq!(host.snapshot(), before);
        assert!(!ip("address show").contains(NODE) && !Path::new("/run/unloop.pid").exists());

        let _port_owner = std::net::UdpSocket::bind("127.0.0.1:53").unwrap();
        host.run("install systemd --take-over").expect_code(1).says("the port is taken");
        assert_eq!(host.snapshot(), before);
    });
}

#[test]
#[ignore = "needs root"]
fn a_failed_change_brings_the_working_service_back() {
    in_namespace(|| {
        let host = RunningHost::boot();
        host.run("install systemd --take-over").success();
        let installed = host.snapshot();

        host.run("install systemd --upstream 127.0.0.1:9").expect_code(1).says("no upstream");
        assert_eq!(host.snapshot(), installed);
        assert_eq!(client("127.0.0.1").lookup("a.test").ips(), ["192.0.2.1"]);

        write(COREFILE, "broken {\nnonsense\n}\n");
        host.systemctl("restart unloop");
        assert_eq!(client("127.0.0.1").lookup("b.test").ips(), ["192.0.2.1"]);
        assert!(host.router.count("b.test") > 0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_kubelet_that_joined_later_keeps_the_service_too() {
    in_namespace(|| {
        let host = RunningHost::boot();
        host.run("install systemd --take-over --listen 169.254.53.53").success();
        write("/var/lib/kubelet/config.yaml", "");
        for _ in 0..2 {
            host.run("uninstall systemd").success().says("unloop uninstall systemd --now");
            assert_eq!(client(NODE).lookup("a.test").ips(), ["192.0.2.1"]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_stub_with_nothing_behind_it_is_no_upstream() {
    in_namespace(|| {
        let host = RunningHost::boot();
        write(HOST_RESOLV_CONF, "nameserver 127.0.0.53\n");
        host.run("install k3s").expect_code(1).says("--upstream");
    });
}

#[test]
#[ignore = "needs root"]
fn the_service_stays_for_as_long_as_a_container_asks_it() {
    in_namespace(|| {
        let host = RunningHost::boot();
        host.run("install systemd --take-over --listen 169.254.53.53").success();
        fs::copy(HOST_RESOLV_CONF, "/run/resolv.conf").unwrap();
        let sandbox = Sandbox::new();
        let mut command = sandbox.command("unshare");
        let script =
            "mount -n -t tmpfs tmpfs /etc; cp /run/resolv.conf /etc; echo started; exec sleep 600";
        command.args(["--mount", "sh", "-ec", script]);
        let container = Process::spawn(command);
        container.wait_for_log("started");

        let installed = host.snapshot();
        host.run("uninstall systemd --now").expect_code(1).says("the container of").says("First");
        assert_eq!(host.snapshot(), installed);
        host.run("uninstall systemd").success().says("Recreate what still asks unloop");
        host.run("uninstall systemd --now").expect_code(1).says("--force");
        assert_eq!(client(NODE).lookup("a.test").ips(), ["192.0.2.1"]);

        host.run("uninstall systemd --now --force").success().says("have no DNS");
        assert!(!Path::new(UNIT).exists());
    });
}

#[test]
#[ignore = "needs root"]
fn metrics_and_health_are_on_loopback_and_their_port_is_not_needed() {
    in_namespace(|| {
        let (host, http) = (RunningHost::boot(), "127.0.0.1:9154".parse().unwrap());
        let port_owner = std::net::TcpListener::bind(http).unwrap();
        host.run("install k3s").success();
        assert_eq!(client(NODE).lookup("a.test").ips(), ["192.0.2.1"]);
        host.run("status").says("metrics are not served until 127.0.0.1:9154 is free");

        drop(port_owner);
        eventually("health", || http_get(http, "/health").is_ok_and(|reply| reply.status == 200));
        assert_eq!(scrape(http).metric("coredns_dns_requests_total", &["type=\"A\""]), Some(1.0));
        assert!(!host.run("status").output().contains("metrics"));
    });
}
