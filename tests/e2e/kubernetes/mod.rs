//! The `kubernetes` and `autopath` directives and `k8s://` upstreams, against a real API server.

mod corefile;
mod large_services;
mod metadata;
mod mock_api;
mod objects;
mod outages;
mod pod;
mod refusals;
mod shared_cluster;
mod tenant;
mod terminating;

use crate::support::*;

const ZONES: &str = "cluster.local in-addr.arpa ip6.arpa";

/// The directive, with `options` on lines of their own.
fn kubernetes(kubeconfig: &std::path::Path, options: &str) -> String {
    let access = format!("kubeconfig {}\nstartup_timeout 20s", kubeconfig.display());
    format!("kubernetes {ZONES} {{\n{access}\n{options}\n}}")
}

/// The sorted data of the answers, or else `NODATA` or the reply code.
#[track_caller]
fn outcome(daemon: &Daemon, name: &str, kind: RecordType) -> String {
    let reply = daemon.tcp().ask(&query(name, kind));
    let mut data = reply.data();
    data.sort();
    match reply.response_code {
        NoError if data.is_empty() => "NODATA".to_owned(),
        NoError => data.join(", "),
        code => format!("{code:?}").to_uppercase(),
    }
}

#[track_caller]
fn wait_for_outcome(daemon: &Daemon, name: &str, expected: &str) {
    eventually(&format!("{name} to give {expected}"), || outcome(daemon, name, A) == expected);
}

fn warnings(daemon: &Daemon) -> String {
    daemon.status()["warnings"].to_string()
}

/// Gives this namespace a resolv.conf of its own.
fn mount_resolv_conf(sandbox: &Sandbox, contents: &str) {
    // This also fails unless the test is in a namespace.
    mount_tmpfs("/run", "size=1m");
    let file = sandbox.write("resolv.conf", contents);
    if let Ok(target) = std::fs::read_link("/etc/resolv.conf")
        && !std::path::Path::new("/etc/resolv.conf").exists()
    {
        // The link pointed into /run, which the new tmpfs has emptied.
        let target = std::path::Path::new("/etc").join(target);
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::write(target, "").unwrap();
    }
    mount_file(&file, "/etc/resolv.conf");
}
