//! What `doctor` tells a user who may not see everything.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::host::*;
use crate::support::*;

const ID: &str = "unreadable-input";
const ARGUMENTS: [&str; 5] = ["doctor", "--root", "host", "--offline", "--json"];

fn as_nobody(host: &Host, more: &[&str]) -> Report {
    Report::of(run(host.sandbox.unloop_as_nobody().args(ARGUMENTS).args(more)))
}

/// Checks that the fix is the same command under sudo, and that root can then read everything.
#[track_caller]
fn needs_sudo(host: &Host, more: &[&str], evidence: &str) {
    let fix = as_nobody(host, more).finds("error", ID, &[evidence]);
    let words = shlex::split(&fix).unwrap();
    assert_eq!(words, [&["sudo", "unloop"], &ARGUMENTS[..], more].concat());
    let mut as_root = host.sandbox.command(UNLOOP);
    Report::of(run(as_root.env_remove("UNLOOP_STATE_DIR").args(&words[2..]))).passes(ID);
}

#[test]
#[ignore = "needs root, to act as two users"]
fn files_that_only_root_may_read() {
    in_namespace(|| {
        let host = Host::k3s().with(K3S_CONFIG, "node-name: node-1\n");
        as_nobody(&host, &[]).is_clean();
        let config = host.sandbox.path(&format!("host{K3S_CONFIG}"));
        fs::set_permissions(config, Permissions::from_mode(0o600)).unwrap();
        needs_sudo(&host, &["--parent-cidr", "10.96.0.0/16"], K3S_CONFIG);

        let host = Host::plain();
        let file = host.write("/var/lib/unloop/upstreams.conf", "nameserver 192.0.2.53\n");
        fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
        needs_sudo(&host, &[], "upstreams.conf");
    });
}

#[test]
#[ignore = "needs root, to act as two users"]
fn a_daemon_that_only_root_may_ask() {
    in_namespace(|| {
        let upstream = Upstream::replying(NXDomain);
        let daemon = Daemon::forwarding_to(&upstream).start();
        fs::set_permissions(daemon.sandbox().root(), Permissions::from_mode(0o755)).unwrap();
        let state = daemon.sandbox().state_dir();
        needs_sudo(&Host::plain(), &["--state-dir", state.to_str().unwrap()], "another user's");
    });
}
