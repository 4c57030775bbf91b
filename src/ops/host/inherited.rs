//! Which resolv.conf the kubelet gives to pods that use the node's DNS, CoreDNS among them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use super::{Node, Origin, Root, Setting, is_link_local};
pub use crate::dns::lookup::{ETC_RESOLV_CONF, RESOLVED_RESOLV_CONF};

/// Link-local, but accepted by newer releases of k3s. A host's files do not show its release.
const GOOGLE_CLOUD_RESOLVER: &str = "169.254.169.254";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inherited {
    File(Setting<PathBuf>),
    /// k3s or RKE2 rejects both of the host's files, and writes one that names 8.8.8.8.
    PublicFallback(Vec<Rejection>),
}

/// Why k3s or RKE2 rejects a resolv.conf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    Missing(&'static str),
    NoNameserver(&'static str),
    Nameserver { file: &'static str, line: usize, address: String },
}

impl Node {
    pub fn inherited(&self, root: &Root) -> anyhow::Result<Inherited> {
        let by_default = |file: &str| Inherited::File(Setting::new(file.into(), Origin::Default));
        if let Some(setting) = self.resolv_conf() {
            return Ok(Inherited::File(setting.clone()));
        }
        if !self.distribution.has_public_fallback() {
            return Ok(by_default(ETC_RESOLV_CONF));
        }
        let mut rejections = Vec::new();
        for file in [ETC_RESOLV_CONF, RESOLVED_RESOLV_CONF] {
            match rejection(file, root.read_text(file)?.as_deref()) {
                Some(rejection) => rejections.push(rejection),
                None => return Ok(by_default(file)),
            }
        }
        Ok(Inherited::PublicFallback(rejections))
    }
}

/// Unlike libc, k3s rejects a whole file if one nameserver is not a global unicast address.
fn rejection(file: &'static str, text: Option<&str>) -> Option<Rejection> {
    let Some(text) = text else { return Some(Rejection::Missing(file)) };
    let mut verdict = Some(Rejection::NoNameserver(file));
    for (line, content) in (1..).zip(text.lines()) {
        let rest = content.strip_prefix("nameserver").filter(|rest| rest.starts_with([' ', '\t']));
        let Some(rest) = rest else { continue };
        let address = rest.split_whitespace().next().unwrap_or_default();
        if !address.parse().is_ok_and(is_accepted) {
            return Some(Rejection::Nameserver { file, line, address: address.to_owned() });
        }
        verdict = None;
    }
    verdict
}

fn is_accepted(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let special = is_link_local(address) || address == Ipv4Addr::BROADCAST;
    !(special || address.is_loopback() || address.is_multicast() || address.is_unspecified())
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(file) => write!(f, "{file} does not exist"),
            Self::NoNameserver(file) => write!(f, "{file} names no nameserver"),
            Self::Nameserver { file, line, address } if address == GOOGLE_CLOUD_RESOLVER => {
                write!(f, "{file}:{line} names {address}, which releases before August 2025 reject")
            }
            Self::Nameserver { file, line, address } => {
                write!(f, "{file}:{line} names {address}, which is not a global unicast address")
            }
        }
    }
}
