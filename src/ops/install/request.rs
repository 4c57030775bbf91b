//! What the user asked for.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::dns::wire::Name;
use crate::ops::host::Distribution;
use crate::upstream::sources::address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// A service for a tenant VM or any other host
    Systemd,
    /// The service, as the upstream of k3s's CoreDNS
    K3s,
    /// The service, as the upstream of RKE2's CoreDNS
    Rke2,
    /// The service, as the upstream of MicroK8s's CoreDNS
    Microk8s,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub listen: Option<IpAddr>,
    /// Each as [`parse_upstream`] gives it.
    pub upstreams: Vec<String>,
    pub take_over: bool,
    pub cluster_dns: Option<IpAddr>,
    /// As [`parse_domain`] gives it.
    pub cluster_domain: Option<String>,
}

impl Target {
    pub(super) fn distribution(self) -> Option<Distribution> {
        match self {
            Self::Systemd => None,
            Self::K3s => Some(Distribution::K3s),
            Self::Rke2 => Some(Distribution::Rke2),
            Self::Microk8s => Some(Distribution::MicroK8s),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.distribution().map_or("systemd", Distribution::id))
    }
}

impl Options {
    /// Fills in what was left out from an earlier run, so that an upgrade needs no options.
    pub(super) fn or(self, earlier: &Self) -> Self {
        let earlier = earlier.clone();
        Self {
            listen: self.listen.or(earlier.listen),
            upstreams: if self.upstreams.is_empty() { earlier.upstreams } else { self.upstreams },
            take_over: self.take_over || earlier.take_over,
            cluster_dns: self.cluster_dns.or(earlier.cluster_dns),
            cluster_domain: self.cluster_domain.or(earlier.cluster_domain),
        }
    }
}

/// As they would be typed, each after a space.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.take_over {
            f.write_str(" --take-over")?;
        }
        self.listen.iter().try_for_each(|ip| write!(f, " --listen {ip}"))?;
        for upstream in &self.upstreams {
            write!(f, " --upstream {}", shlex::try_quote(upstream).unwrap_or_default())?;
        }
        self.cluster_dns.iter().try_for_each(|ip| write!(f, " --cluster-dns {ip}"))?;
        self.cluster_domain.iter().try_for_each(|name| write!(f, " --cluster-domain {name}"))
    }
}

/// Checks an UPSTREAM, and gives its usual spelling.
pub fn parse_upstream(text: &str) -> Result<String, String> {
    let upstream: address::Target = text.parse().map_err(|error: address::TargetError| {
        error.help.as_ref().map_or_else(|| error.to_string(), |help| format!("{error} ({help})"))
    })?;
    if matches!(&upstream, address::Target::ResolvConf(path) if path.is_relative()) {
        return Err("the service has another working directory, so give an absolute path".into());
    }
    let text = upstream.to_string();
    if !super::corefile::can_hold(&text) {
        return Err("a Corefile cannot hold quotes, backslashes, braces or line breaks".into());
    }
    Ok(text)
}

/// Checks a cluster's domain, and gives it in lower case without a final dot.
pub fn parse_domain(text: &str) -> Result<String, String> {
    let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_plain = domain.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if is_plain && domain.split('.').all(|l| !l.is_empty()) && domain.parse::<Name>().is_ok() {
        Ok(domain)
    } else {
        Err("expected a domain such as cluster.local".into())
    }
}
