//! `kernel_cache`, with pods in network namespaces of their own.

mod clients;
mod differential;
mod directives;
mod frames;
mod freshness;
mod interfaces;

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const ANSWER: &str = "192.0.2.1";
const OTHER_ANSWER: &str = "192.0.2.2";
/// The addresses of the bridge `pods`.
const NODE: &str = "10.244.0.1";
const NODE_V6: &str = "fd00:244::1";

fn port_53(host: &str) -> Client {
    Client::udp(SocketAddr::new(host.parse().unwrap(), 53))
}

/// Runs `body` on a node whose bridge has the pod `one`, at 10.244.0.2.
fn on_node(body: impl FnOnce()) {
    in_namespace(|| {
        mount_tmpfs("/run", "size=1m");
        ip("link add pods up address 02:00:00:00:00:01 type bridge");
        ip(&format!("address add {NODE}/24 dev pods"));
        ip(&format!("address add {NODE_V6}/64 dev pods nodad"));
        add_pod("one", 2);
        body();
    });
}

/// The node's end of its veth has the pod's name.
fn add_pod(name: &str, number: u8) {
    ip(&format!("netns add {name}"));
    ip(&format!("link add {name} up master pods type veth peer name eth0 netns {name}"));
    ip(&format!("-n {name} address add 10.244.0.{number}/24 dev eth0"));
    ip(&format!("-n {name} address add fd00:244::{number}/64 dev eth0 nodad"));
    ip(&format!("-n {name} link set eth0 up"));
    ip(&format!("-n {name} route add default via {NODE}"));
    // A bridge takes up to a second to notice a new port.
    eventually("the port", || ip(&format!("-d link show {name}")).contains("state forwarding"));
}

fn corefile(directives: &str) -> String {
    format!(".:53 {{\nbind {NODE} {NODE_V6} 127.0.0.1 ::1\n{directives}\n}}\n")
}

fn serve(directives: &str) -> DaemonBuilder {
    Daemon::corefile(&corefile(directives)).port(53)
}

fn caching(upstream: &Upstream) -> String {
    format!("cache\nkernel_cache\nforward . {upstream}")
}

fn figures(daemon: &Daemon) -> Value {
    daemon.status()["kernel_cache"].take()
}

fn hits(daemon: &Daemon) -> u64 {
    figures(daemon)["hits"].as_u64().unwrap_or_else(|| panic!("not loaded: {}", daemon.log()))
}

/// The result of `ask`, and how many queries the kernel answered meanwhile.
fn counting<T>(daemon: &Daemon, ask: impl FnOnce() -> T) -> (T, u64) {
    let before = hits(daemon);
    (ask(), hits(daemon) - before)
}

/// Repeats `ask` until the kernel answers it.
#[track_caller]
fn from_kernel<T>(daemon: &Daemon, mut ask: impl FnMut() -> T) -> T {
    wait_for("the kernel to answer", || {
        let (reply, hits) = counting(daemon, &mut ask);
        (hits > 0).then_some(reply)
    })
}

/// Asks often enough for an entry to be copied to the kernel, which must not answer.
#[track_caller]
fn from_sockets<T>(daemon: &Daemon, mut ask: impl FnMut() -> T) -> T {
    let mut once = || {
        let (reply, hits) = counting(daemon, &mut ask);
        assert_eq!(hits, 0, "the kernel answered");
        reply
    };
    (0..3).for_each(|_| _ = once());
    once()
}

fn lookup_from(pod: &str, name: &str) -> Message {
    in_network(pod, || port_53(NODE).lookup(name))
}

fn wait_for_interfaces(daemon: &Daemon, names: &[&str]) {
    eventually(&format!("the program on {names:?}"), || {
        figures(daemon)["interfaces"] == Value::from(names)
    });
}

fn command(words: &str) -> String {
    let mut words = words.split(' ');
    run(Command::new(words.next().unwrap()).args(words)).success().stdout
}

#[test]
#[ignore = "needs clang-14 and libbpf-dev"]
fn the_object_is_what_its_source_compiles_to() {
    let (sandbox, folder) = (Sandbox::new(), repository_path("src/server/kernel_cache"));
    run(Command::new(folder.join("build")).arg(sandbox.path("program.o"))).success();
    let [built, kept] =
        [sandbox.path("program.o"), folder.join("program.o")].map(|it| std::fs::read(it).unwrap());
    assert!(built == kept, "run src/server/kernel_cache/build");
}

#[test]
fn a_wrong_line_is_an_error_and_a_useless_one_a_warning() {
    check_block("kernel_cache").expect_code(1).says("needs `cache`");
    check_block("cache\nkernel_cache 10.0.0.1").expect_code(1).says("not the name of an interface");
    check_block("cache\nkernel_cache cali*").expect_code(1).says("whole names");
    check_block("cache\nkernel_cache lo absent0").success().says("no interface `absent0`");
    check_block("log\ncache\nkernel_cache").success().says("`log` must see each query");
    check_block("view a\ncache\nkernel_cache").success().says("`view` must see each query");
}
