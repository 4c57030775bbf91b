//! `-localip`, the Helm chart, and the override that a whole cluster shares.

#[cfg(feature = "kubernetes")]
mod chart;
#[cfg(feature = "kubernetes")]
mod cluster_override;
mod interception;
mod template;

use crate::support::*;

/// The warnings of `unloop status`, as one text.
fn warnings(daemon: &Daemon) -> String {
    daemon.status()["warnings"].to_string()
}

#[track_caller]
fn wait_for_warning(daemon: &Daemon, text: &str) {
    eventually(&format!("the warning {text:?}"), || warnings(daemon).contains(text));
}

/// Calls the daemon with these flags, and with its template in the file `base`.
fn node_cache(flags: &str, template: &str) -> DaemonBuilder {
    let flags = format!("-basecorefile base -kubednscm kube-dns -metrics-listen-address= {flags}");
    Daemon::arguments(&Vec::from_iter(flags.split_whitespace())).file("base", template)
}
