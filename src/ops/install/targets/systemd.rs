//! A plain host: only the service is installed, and no kubelet is configured.

use std::path::Path;

use anyhow::{bail, ensure};

use super::cluster::is_ours;
use crate::ops::host::{ETC_RESOLV_CONF, Node, is_link_local};
use crate::ops::install::corefile::ClusterZone;
use crate::ops::install::{Options, PlanBuilder};

/// A kubelet on this host inherits the resolv.conf that `--take-over` writes, and must accept it.
pub fn check_take_over(builder: &mut PlanBuilder, node: &Node) -> anyhow::Result<()> {
    let (name, ip) = (node.distribution, builder.manifest.listener.ip);
    ensure!(
        !(name.has_public_fallback() && node.resolv_conf().is_none() && is_link_local(ip)),
        "with {ip} in {ETC_RESOLV_CONF}, {name} would send its pods to 8.8.8.8: \
         use `unloop install {} --take-over`",
        name.id()
    );
    if let Some(other) =
        node.resolv_conf().filter(|s| s.value != Path::new(ETC_RESOLV_CONF) && !is_ours(s))
    {
        builder.warn(format!(
            "the kubelet uses {} ({}); CoreDNS will ask only unloop if that is {ETC_RESOLV_CONF}",
            other.value.display(),
            other.origin
        ));
        builder
            .plan
            .left_to_do
            .push(format!("Point the kubelet at unloop: unloop install {}", name.id()));
    }
    Ok(())
}

/// The cluster's domain and its server, if the options name one.
pub fn zone(options: &Options) -> anyhow::Result<Option<ClusterZone>> {
    let domain = options.cluster_domain.clone();
    match options.cluster_dns {
        Some(server) => {
            let domain = domain.unwrap_or_else(|| "cluster.local".to_owned());
            Ok(Some(ClusterZone { domain, servers: vec![server] }))
        }
        None if domain.is_some() => bail!("for this target, --cluster-domain needs --cluster-dns"),
        None => Ok(None),
    }
}
