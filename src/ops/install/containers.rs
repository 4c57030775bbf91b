//! Keeping containers off 8.8.8.8, where k3s, RKE2 and Docker send them if they reject the host's
//! resolv.conf. Any of them may be installed after unloop.

use std::path::Path;

use anyhow::bail;

use super::original_resolv_conf::OriginalResolvConf;
use super::targets::cluster::is_ours;
use super::{FileKind, FileState, HEADER, PlanBuilder, paths};
use crate::ops::host::{Distribution, Node, Origin, container_runtime};

pub(super) const UNIT_DIR: &str = "/etc/systemd/system";
/// A name that ends in a dash stands for every unit that begins so.
const UNITS: [(Distribution, &str); 3] =
    [(Distribution::K3s, "k3s"), (Distribution::K3s, "k3s-"), (Distribution::Rke2, "rke2-")];

/// Plans the resolv.conf for pods, and the drop-ins that hand it to k3s and RKE2.
///
/// Unlike /etc/rancher, a unit's drop-ins outlast their uninstall scripts. They set a variable,
/// which any other `resolv-conf` outranks.
pub(super) fn put(
    builder: &mut PlanBuilder,
    inherited: &OriginalResolvConf,
    node: Option<&Node>,
) -> anyhow::Result<()> {
    let (ip, target) = (builder.manifest.listener.ip, builder.manifest.target.cluster());
    let is_inherited = builder.manifest.options.take_over && !ip.is_loopback();
    if is_inherited || target.is_some() {
        let text = inherited.redirected_to(ip);
        builder.put(FileKind::PodResolvConf, paths::KUBELET_RESOLV_CONF, text)?;
    }
    let mut settings = node.iter().flat_map(|node| &node.resolv_confs);
    let has_variable =
        settings.any(|it| matches!(it.origin, Origin::Environment(_)) && !is_ours(it));
    for (distribution, unit) in UNITS {
        let path = Path::new(UNIT_DIR).join(format!("{unit}.service.d/00-unloop.conf"));
        let is_target = target.as_ref().is_some_and(|it| it.distribution == distribution);
        if (is_inherited || is_target) && !has_variable {
            let (name, file) = (distribution.id().to_uppercase(), paths::KUBELET_RESOLV_CONF);
            let text = format!("{HEADER}[Service]\nEnvironment={name}_RESOLV_CONF={file}\n");
            builder.put(FileKind::FallbackGuard, path, FileState::text(text))?;
        } else if builder.manifest.find(&path).is_some() {
            let original = builder.versions(&path)?.original;
            builder.release(FileKind::FallbackGuard, path, original)?;
        }
    }
    Ok(())
}

/// Refuses a take-over on an address that a container runtime would drop.
pub(super) fn check_take_over(builder: &mut PlanBuilder) -> anyhow::Result<()> {
    let (ip, usual) = (builder.manifest.listener.ip, paths::NODE_ADDRESS);
    match container_runtime(&builder.root) {
        Some(runtime) if ip.is_loopback() => bail!(
            "containers cannot reach {ip}, so {runtime} would send them to 8.8.8.8: use --listen \
             {usual}"
        ),
        Some(runtime) if ip.is_ipv6() => bail!(
            "containers without IPv6 cannot reach {ip}, so {runtime} would send them to 8.8.8.8: \
             leave out --take-over, or for Docker set \"dns\" in /etc/docker/daemon.json"
        ),
        None if ip.is_loopback() => builder.warn(format!(
            "containers cannot reach {ip}: before adding Docker, k3s or RKE2, which would send \
             them to 8.8.8.8, run this again with --listen {usual}"
        )),
        Some(_) | None => {}
    }
    Ok(())
}
