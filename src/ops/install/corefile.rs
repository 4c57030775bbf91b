//! The service's Corefile.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;

use anyhow::ensure;
use ipnet::IpNet;

use super::manifest::backup_path;
use super::{FileKind, FileState, HEADER, PlanBuilder, paths, resolved};
use crate::plugins::acl::private_networks;

/// For metrics and health. CoreDNS has 8080, 8181 and 9153, and node-cache 9253 and 9353.
const HTTP_ADDRESS: &str = "127.0.0.1:9154";

pub(super) struct Corefile {
    pub listen: Vec<IpAddr>,
    pub upstreams: Vec<String>,
    /// Whether it imports the routes of systemd-resolved's links.
    pub follows_resolved: bool,
    /// With the servers of a parent cluster that has the same domain, if there is one.
    pub cluster: Option<(ClusterZone, Vec<String>)>,
    /// Clients to admit even if their addresses are public.
    pub clients: Vec<IpNet>,
    pub has_kernel_cache: bool,
}

pub(super) struct ClusterZone {
    pub domain: String,
    pub servers: Vec<IpAddr>,
}

impl Corefile {
    /// Plans writing the Corefile, unless that would overwrite someone's edits.
    pub fn put(&self, builder: &mut PlanBuilder) -> anyhow::Result<()> {
        let path = Path::new(paths::COREFILE);
        let text = self.render();
        let wanted = FileState::text(&text);
        let found = builder.versions(path)?;
        match builder.earlier.as_ref().and_then(|manifest| Some((manifest, manifest.find(path)?))) {
            Some((earlier, file)) if found.has_edit => {
                let now = &builder.manifest;
                let asks_the_same = (earlier.target, &earlier.options, earlier.listener.ip)
                    == (now.target, &now.options, now.listener.ip);
                ensure!(
                    asks_the_same || file.written.last() == Some(&wanted.fingerprint()),
                    "{} has been edited, and this would replace it: move it aside, run this \
                     again, and repeat your edits",
                    path.display()
                );
                builder.note(format!("{} has been edited, and stays as it is.", path.display()));
                let has_import =
                    String::from_utf8_lossy(found.current.bytes()).contains(resolved::ROUTES);
                if self.follows_resolved && !has_import {
                    builder.warn(format!(
                        "to keep systemd-resolved's routes and TLS, put `import {}` above \
                         `forward .` in it, and run `systemctl reload unloop`",
                        resolved::ROUTES
                    ));
                }
                return Ok(());
            }
            None if found.current != FileState::Absent && !found.current.satisfies(&wanted) => {
                let backup = backup_path(path);
                builder
                    .note(format!("The Corefile that was there is kept as {}.", backup.display()));
            }
            _ => {}
        }
        builder.note(format!("Upstreams, unless overridden: {}.", self.upstreams.join(" ")));
        builder.plan.corefile = Some(text);
        builder.put(FileKind::Corefile, path, wanted)
    }

    fn render(&self) -> String {
        let start = self.start_of_block();
        let upstreams = join(self.upstreams.iter().map(|upstream| quote(upstream)));
        let import = match self.follows_resolved {
            true => format!(
                "    # What systemd-resolved sends to particular links, such as a VPN's domains.\n    \
                 import {}\n",
                resolved::ROUTES
            ),
            false => String::new(),
        };
        let mut text = format!(
            "{HEADER}\
# `unloop override set` outranks the upstreams here. After an edit: `systemctl reload unloop`.
.:53 {{
{start}    health {HTTP_ADDRESS}
    local {{
        localhost_prefix off
    }}
    cache {{
        success 9984 3600 0
        denial 9984 1800 0
        serve_stale 1h verify 1800ms 30 30s
    }}
{import}    forward . {upstreams} {{
        policy sequential
        failover SERVFAIL REFUSED
    }}
}}
"
        );
        if let Some((ClusterZone { domain, servers }, parent)) = &self.cluster {
            let parent: Vec<_> = parent.iter().map(|upstream| quote(upstream)).collect();
            let first = match parent[..] {
                [] => String::new(),
                _ => format!(
                    "    # The parent cluster first. It is also the backup, until this cluster is up.
    forward . {} {{
        policy sequential
        next NXDOMAIN
    }}
",
                    join(&parent)
                ),
            };
            let own = servers.iter().map(IpAddr::to_string).chain(parent.into_iter().take(1));
            text += &format!(
                "
{domain}:53 {{
{start}    cache {{
        success 9984 30 0
        denial 9984 30 0
    }}
{first}    forward . {} {{
        policy sequential
    }}
}}
",
                join(own)
            );
        }
        text
    }

    fn start_of_block(&self) -> String {
        let mut text = format!(
            "    bind {}
    errors {{
        consolidate 10s \".*\" error show_first
    }}
    prometheus {HTTP_ADDRESS}
",
            join(&self.listen)
        );
        if self.has_kernel_cache {
            text += "    kernel_cache\n";
        }
        if !self.listen.iter().all(IpAddr::is_loopback) {
            // The host's own queries have the listen address as their source.
            let clients =
                self.clients.iter().copied().chain(self.listen.iter().map(|&ip| ip.into()));
            let public = clients.filter(|range| !is_private(range)).map(|range| range.to_string());
            text += &format!(
                "    acl {{
        allow net {}
        block
    }}
",
                join(["private attached".to_owned()].into_iter().chain(public))
            );
        }
        text
    }
}

/// Whether `text` can be written as one Corefile argument, with no special meaning.
pub(super) fn can_hold(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || "\"\\{}".contains(c))
}

fn quote(argument: &str) -> String {
    let is_word = !argument.contains(|c: char| c.is_whitespace() || c == '#');
    if is_word { argument.to_owned() } else { format!("\"{argument}\"") }
}

fn is_private(range: &IpNet) -> bool {
    private_networks().any(|private| private.contains(range))
}

pub(super) fn join(words: impl IntoIterator<Item = impl Display>) -> String {
    words.into_iter().map(|word| word.to_string()).collect::<Vec<_>>().join(" ")
}
