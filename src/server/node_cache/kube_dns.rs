//! The mounted `kube-dns` ConfigMap: stub domains, and the upstreams for all other names.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::corefile::MAX_SIZE;
use crate::dns::wire::Name;
use crate::support::watch;
use crate::upstream::sources::address::Target;

pub const STUB_DOMAINS: &str = "stubDomains";
const UPSTREAMS: &str = "upstreamNameservers";

/// Each domain and server is known to be one plain word of a Corefile.
#[derive(Clone, Default)]
pub struct KubeDns {
    pub stub_domains: BTreeMap<String, Vec<String>>,
    pub upstreams: Vec<String>,
}

impl KubeDns {
    /// A missing directory or file is empty.
    pub fn read(dir: &Path) -> Result<Self> {
        let stub_domains = parse(&dir.join(STUB_DOMAINS), |stubs: &BTreeMap<String, Vec<_>>| {
            stubs.iter().try_for_each(|(domain, servers)| {
                let is_domain = is_word(domain, "-_.") && domain.parse::<Name>().is_ok();
                ensure!(is_domain, "{domain:?} is not a domain");
                ensure!(!servers.is_empty(), "{domain} has no server");
                check_servers(servers)
            })
        })?;
        let upstreams = parse(&dir.join(UPSTREAMS), |servers: &Vec<_>| check_servers(servers))?;
        Ok(Self { stub_domains, upstreams })
    }
}

fn parse<T: DeserializeOwned + Default>(
    path: &Path,
    check: impl Fn(&T) -> Result<()>,
) -> Result<T> {
    let read = || match watch::read(path, MAX_SIZE) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        Ok(bytes) if bytes.trim_ascii().is_empty() => Ok(T::default()),
        bytes => {
            let parsed = serde_json::from_slice::<Option<T>>(&bytes?)?.unwrap_or_default();
            check(&parsed).map(|()| parsed)
        }
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

fn check_servers(servers: &[String]) -> Result<()> {
    for server in servers {
        let is_server = is_word(server, "-_.:[]%/") && Target::parse_in_corefile(server).is_ok();
        ensure!(is_server, "{server:?} is not a nameserver");
    }
    Ok(())
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
