//! The service's Corefile.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;

use anyhow::ensure;
use ipnet::IpNet;

use super::manifest::backup_path;
use super::{FileKind, FileState, HEADER, PlanBuilder, paths};

/// Loopback, RFC 1918, shared (RFC 6598), link-local, and their IPv6 counterparts.
const PRIVATE_RANGES: &str = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 \
    169.254.0.0/16 ::1/128 fc00::/7 fe80::/10";

pub(super) struct Corefile {
    pub listen: IpAddr,
    pub upstreams: Vec<String>,
    pub cluster: Option<ClusterZone>,
    /// Clients to admit even if their addresses are public.
    pub clients: Vec<IpNet>,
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
        let mut text = format!(
            "{HEADER}\
# `unloop override set` outranks the upstreams here. After an edit: `systemctl reload unloop`.
.:53 {{
{start}    local {{
        localhost_prefix off
    }}
    cache {{
        success 9984 3600 0
        denial 9984 1800 0
        serve_stale 1h verify 1800ms 30 30s
    }}
    forward . {upstreams} {{
        policy sequential
        failover SERVFAIL REFUSED
    }}
}}
"
        );
        if let Some(ClusterZone { domain, servers }) = &self.cluster {
            text += &format!(
                "
{domain}:53 {{
{start}    cache {{
        success 9984 30 0
        denial 9984 30 0
    }}
    forward . {} {{
        policy sequential
    }}
}}
",
                join(servers)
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
",
            self.listen
        );
        if !self.listen.is_loopback() {
            // The host's own queries have the listen address as their source.
            let clients = self.clients.iter().copied().chain([self.listen.into()]);
            let public = clients.filter(|range| !is_private(range)).map(|range| range.to_string());
            text += &format!(
                "    acl {{
        allow net {}
        block
    }}
",
                join([PRIVATE_RANGES.to_owned()].into_iter().chain(public))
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
    PRIVATE_RANGES.split(' ').flat_map(str::parse).any(|private: IpNet| private.contains(range))
}

pub(super) fn join(words: impl IntoIterator<Item = impl Display>) -> String {
    words.into_iter().map(|word| word.to_string()).collect::<Vec<_>>().join(" ")
}
