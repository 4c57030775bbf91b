//! Which resolv.conf the kubelet gives to pods that use the node's DNS, CoreDNS among them.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use super::{Node, Origin, Root, Setting, is_link_local};
pub use crate::dns::lookup::{ETC_RESOLV_CONF, RESOLVED_RESOLV_CONF};

/// Link-local, but accepted by newer releases of k3s. A host's files do not show its release.
const GOOGLE_CLOUD_RESOLVER: &str = "169.254.169.254";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inherited {
    File(Setting<PathBuf>),
    /// k3s or RKE2 rejects both of the host's files, for these reasons, and writes one that names 8.8.8.8.
    PublicFallback(Vec<String>),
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

/// Why k3s rejects a file, if it does. Unlike libc, it rejects all of it for one bad nameserver.
fn rejection(file: &str, text: Option<&str>) -> Option<String> {
    let Some(text) = text else { return Some(format!("{file} does not exist")) };
    let mut reason = Some(format!("{file} names no nameserver"));
    for (line, content) in (1..).zip(text.lines()) {
        let rest = content.strip_prefix("nameserver").filter(|rest| rest.starts_with([' ', '\t']));
        let Some(rest) = rest else { continue };
        let address = rest.split_whitespace().next().unwrap_or_default();
        if !address.parse().is_ok_and(is_accepted) {
            let why = match address {
                GOOGLE_CLOUD_RESOLVER => "releases before August 2025 reject",
                _ => "is not a global unicast address",
            };
            return Some(format!("{file}:{line} names {address}, which {why}"));
        }
        reason = None;
    }
    reason
}

fn is_accepted(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let special = is_link_local(address) || address == Ipv4Addr::BROADCAST;
    !(special || address.is_loopback() || address.is_multicast() || address.is_unspecified())
}
