//! `coredns_plugin_enabled`: which directives handle each zone's queries.

use crate::chain::ServerZone;
use crate::support::metrics::{Info, Registry};

static ENABLED: Info = Info {
    name: "coredns_plugin_enabled",
    help: "The directives that handle a zone's queries.",
    labels: &["server", "zone", "view", "name"],
};

/// The directives that see no queries in CoreDNS, which therefore does not list them.
const SETTINGS_ONLY: [&str; 10] = [
    "bind",
    "debug",
    "health",
    "multisocket",
    "pprof",
    "ready",
    "reload",
    "root",
    "timeouts",
    "tls",
];

pub(super) fn is_handler(directive: &str) -> bool {
    !SETTINGS_ONLY.contains(&directive)
}

/// Exports `coredns_plugin_enabled` for the blocks of the configuration now in force: each block's
/// server zones with the names of its directives.
pub fn announce_enabled<'a>(
    metrics: &Registry,
    blocks: impl Iterator<Item = (&'a [ServerZone], &'a [&'static str])>,
) {
    let blocks: Vec<_> = blocks
        .map(|(server_zones, directives)| {
            let mut names: Vec<_> = directives.iter().copied().filter(|d| is_handler(d)).collect();
            names.sort_unstable();
            names.dedup();
            (server_zones.to_vec(), names)
        })
        .collect();
    ENABLED.follow(metrics, move |row| {
        for (server_zones, names) in &blocks {
            for ServerZone { server, zone, view, .. } in server_zones {
                let zone = zone.to_string();
                names.iter().for_each(|name| row(&[server, &zone, view, name]));
            }
        }
    });
}
