//! Tests that have a network and a mount table of their own. They need root.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::run;

const INSIDE: &str = "UNLOOP_TEST_NAMESPACE";

/// Runs the body of a test in fresh network, mount and PID namespaces, with only loopback up.
///
/// It runs the test binary again for the calling test alone, so it must be the whole of the test.
pub fn in_namespace(body: impl FnOnce()) {
    if is_isolated() {
        ip("link set lo up");
        return body();
    }
    let thread = std::thread::current();
    let test = thread.name().expect("the test runner names each thread after its test");
    let output = Command::new("unshare")
        .args(["--net", "--mount", "--propagation", "private"])
        // `uninstall` would take the processes of other tests for containers that still need unloop.
        .args(["--pid", "--fork", "--mount-proc"])
        // The shell is process 1, and reaps orphans.
        .args(["sh", "-c", r#""$0" "$@"; exit"#])
        .arg(std::env::current_exe().unwrap())
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .env(INSIDE, "1")
        .output()
        .expect("cannot run unshare");
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && log.contains(" 1 passed"), "in the namespace:\n{log}");
}

/// Runs `start` in a network that `ip netns add` has made. What it starts and opens stays there.
pub fn in_network<T: Send>(name: &str, start: impl FnOnce() -> T + Send) -> T {
    let namespace = File::open(format!("/run/netns/{name}")).unwrap();
    std::thread::scope(|scope| {
        let moved = scope.spawn(|| {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            start()
        });
        moved.join().unwrap()
    })
}

pub(super) fn is_isolated() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs `ip` with these words, and gives its output.
#[track_caller]
pub fn ip(words: &str) -> String {
    run_isolated("ip", words.split_whitespace())
}

/// Runs an nftables script, and gives its output.
#[track_caller]
pub fn nft(script: &str) -> String {
    run_isolated("nft", [script])
}

/// Covers a directory with an empty file system. `options` are such as `size=64k`.
#[track_caller]
pub fn mount_tmpfs(directory: &str, options: &str) {
    run_isolated("mount", ["-n", "-t", "tmpfs", "-o", options, "tmpfs", directory]);
}

/// Covers the file at `target` with another.
#[track_caller]
pub fn mount_file(file: &Path, target: &str) {
    run_isolated("mount", ["-n", "--bind", file.to_str().unwrap(), target]);
}

#[track_caller]
fn run_isolated<'a>(program: &str, arguments: impl IntoIterator<Item = &'a str>) -> String {
    assert!(is_isolated(), "{program} would change this machine: use in_namespace");
    run(Command::new(program).args(arguments)).success().stdout
}
