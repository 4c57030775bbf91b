//! The options of `install`. The manifest stores them, so the field names are fixed.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::dns::wire::Name;
use crate::upstream::sources::address;

const NO_CLUSTER: &str = "none";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct Options {
    /// The address to listen on [default: 169.254.53.53, or fd75:6e6c:6f6f::53 for pods that have
    /// no IPv4; 127.0.0.1 with neither pods nor --take-over]
    #[arg(long, value_name = "IP")]
    pub listen: Option<IpAddr>,
    /// Where to forward, in order [default: the host's present nameservers]
    #[arg(long = "upstream", value_name = "UPSTREAM", value_parser = parse_upstream)]
    pub upstreams: Vec<String>,
    /// Also make unloop the host's own resolver, once it answers
    #[arg(long)]
    pub take_over: bool,
    /// The address of the cluster's DNS Service [default: from the cluster's configuration]
    #[arg(long, value_name = "IP")]
    pub cluster_dns: Option<IpAddr>,
    /// The cluster's domain [default: from the cluster's configuration]
    #[arg(long, value_name = "NAME", value_parser = parse_domain)]
    pub cluster_domain: Option<String>,
    /// Follow the override of this kubeconfig's cluster, or with `none` stop doing so
    #[arg(long, value_name = "KUBECONFIG", value_parser = parse_kubeconfig)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follow_cluster: Option<String>,
    /// Answer cache hits in the kernel, before the firewall; `--kernel-cache=false` stops that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_cache: Option<bool>,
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
            follow_cluster: self.follow_cluster.or(earlier.follow_cluster),
            kernel_cache: self.kernel_cache.or(earlier.kernel_cache),
        }
    }

    pub(super) fn has_kernel_cache(&self) -> bool {
        self.kernel_cache == Some(true)
    }

    /// The absolute path of the kubeconfig whose cluster's override is followed.
    pub(super) fn kubeconfig(&self) -> Option<&str> {
        self.follow_cluster.as_deref().filter(|it| *it != NO_CLUSTER)
    }
}

/// The options as command-line flags, each after a space.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.take_over {
            f.write_str(" --take-over")?;
        }
        if let Some(ip) = self.listen {
            write!(f, " --listen {ip}")?;
        }
        for upstream in &self.upstreams {
            write!(f, " --upstream {}", shlex::try_quote(upstream).unwrap_or_default())?;
        }
        if let Some(ip) = self.cluster_dns {
            write!(f, " --cluster-dns {ip}")?;
        }
        if let Some(name) = &self.cluster_domain {
            write!(f, " --cluster-domain {name}")?;
        }
        if self.has_kernel_cache() {
            f.write_str(" --kernel-cache")?;
        }
        if let Some(path) = self.kubeconfig() {
            write!(f, " --follow-cluster {path}")?;
        }
        Ok(())
    }
}

/// Checks an UPSTREAM, and returns its canonical spelling.
fn parse_upstream(text: &str) -> Result<String, String> {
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

fn parse_kubeconfig(text: &str) -> Result<String, String> {
    if text == NO_CLUSTER {
        return Ok(text.to_owned());
    }
    if cfg!(not(feature = "kubernetes")) {
        return Err("this build lacks the `kubernetes` feature".into());
    }
    let path = std::path::absolute(text).map_err(|error| error.to_string())?.display().to_string();
    if path.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./@+".contains(&b)) {
        Ok(path)
    } else {
        Err("the path goes into a unit, so it may hold only letters, digits and -_./@+".into())
    }
}

/// Checks a cluster's domain, and returns it in lower case without a final dot.
pub(super) fn parse_domain(text: &str) -> Result<String, String> {
    let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_plain = domain.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if is_plain && domain.split('.').all(|l| !l.is_empty()) && domain.parse::<Name>().is_ok() {
        Ok(domain)
    } else {
        Err("expected a domain such as cluster.local".into())
    }
}
