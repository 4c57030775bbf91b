//! `install`: from a target and its options to a plan.

use std::net::IpAddr;
use std::path::Path;

use anyhow::ensure;

use super::address::{ListenAddress, Provider};
use super::corefile::{ClusterZone, Corefile};
use super::manifest::{ManagedFile, Manifest, Stage};
use super::original_resolv_conf::{OriginalResolvConf, check_upstream};
use super::plan::{Plan, Step};
use super::targets::{cluster, systemd};
use super::{
    Destination, FileKind, InstallTarget, Options, PlanBuilder, paths, service, take_over,
};
use crate::ops::host::{Distribution, ETC_RESOLV_CONF, Node};

pub fn plan(dest: Destination, target: InstallTarget, options: Options) -> anyhow::Result<Plan> {
    let earlier = Manifest::read(&dest.root)?;
    let (manifest, node) = new_manifest(&dest, target, options, earlier.as_ref())?;
    let mut builder = PlanBuilder::new(Plan::new(dest), earlier, manifest);

    let host = OriginalResolvConf::read(&builder, Path::new(ETC_RESOLV_CONF))?;
    let kubelet_file = builder.manifest.former_resolv_conf.as_ref();
    let kubelet = kubelet_file.map(|path| OriginalResolvConf::read(&builder, path)).transpose()?;
    let inherited = kubelet.as_ref().unwrap_or(&host);
    let listener = builder.manifest.listener;
    if builder.earlier.as_ref().is_none_or(|earlier| earlier.listener.ip != listener.ip) {
        listener.check_hides_none_of([&host, inherited])?;
    }

    let zone = if let Some((cluster_target, node)) = target.cluster().zip(node.as_ref()) {
        let resolv_conf = inherited.redirected_to(listener.ip);
        builder.put(FileKind::PodResolvConf, paths::KUBELET_RESOLV_CONF, resolv_conf)?;
        (cluster_target.configure_kubelet)(&mut builder, node)?;
        Some(cluster::zone(&mut builder, node)?)
    } else {
        if let Some(node) = &node {
            systemd::check_take_over(&mut builder, node)?;
        }
        systemd::zone(&builder.manifest.options)?
    };
    let mut lease_file = None;
    if builder.manifest.options.take_over {
        lease_file = take_over::put(&mut builder, &host)?.filter(|_| inherited.is_host_file());
    }
    let corefile = Corefile {
        listen: listener.ip,
        upstreams: upstreams(&mut builder, inherited, lease_file, zone.as_ref())?,
        cluster: zone,
        clients: node.map_or_else(Vec::new, |node| node.pod_cidrs.value),
    };
    let binary = service::put(&mut builder)?;
    corefile.put(&mut builder)?;

    order_steps(&mut builder, &host, binary)?;
    add_notes(&mut builder);
    Ok(builder.plan)
}

/// The manifest before any file is planned, and the node, if its pods will query unloop.
fn new_manifest(
    dest: &Destination,
    target: InstallTarget,
    mut options: Options,
    earlier: Option<&Manifest>,
) -> anyhow::Result<(Manifest, Option<Node>)> {
    if let Some(earlier) = earlier {
        let installed = earlier.target;
        ensure!(
            installed == target || installed.cluster().is_none(),
            "unloop is installed for {installed}: run `unloop uninstall {installed} --now` first"
        );
        options = options.or(&earlier.options);
    }
    let distribution = match target.cluster() {
        Some(cluster_target) => Some(cluster_target.distribution),
        // Pods inherit the host's resolv.conf, so a take-over affects any cluster on the host.
        None if options.take_over => Distribution::detect(&dest.root),
        None => None,
    };
    let node = distribution.map(|distribution| Node::read(&dest.root, distribution)).transpose()?;
    let kubelet_unit = node.as_ref().map(|node| node.unit.clone());
    if let Some(unit) = &kubelet_unit {
        let is_plain = unit.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:@".contains(&b));
        ensure!(is_plain, "{unit:?} is not the name of a service");
    }
    let former_resolv_conf = target.cluster().zip(node.as_ref()).and_then(|(target, node)| {
        let stored = earlier.filter(|_| target.overwrites_resolv_conf_setting);
        cluster::original_resolv_conf(node).or_else(|| stored?.former_resolv_conf.clone())
    });
    let manifest = Manifest {
        target,
        listener: ListenAddress::choose(dest, options.listen, node.as_ref())?,
        options,
        kubelet_unit,
        former_resolv_conf,
        files: earlier.map_or_else(Vec::new, |manifest| manifest.files.clone()),
        directories: earlier.map_or_else(Vec::new, |manifest| manifest.directories.clone()),
    };
    Ok((manifest, node))
}

/// The arguments of `forward .`.
fn upstreams(
    builder: &mut PlanBuilder,
    original: &OriginalResolvConf,
    lease_file: Option<&str>,
    zone: Option<&ClusterZone>,
) -> anyhow::Result<Vec<String>> {
    let ip = builder.manifest.listener.ip;
    let cluster_dns = zone.map_or(&[][..], |zone| &zone.servers);
    ensure!(!cluster_dns.contains(&ip), "unloop cannot listen on {ip}, the cluster's DNS address");
    let given = builder.manifest.options.upstreams.clone();
    if !given.is_empty() {
        given.iter().try_for_each(|upstream| check_upstream(builder, upstream))?;
        return Ok(given);
    }
    let mut looping: Vec<IpAddr> = builder.earlier.iter().map(|r| r.listener.ip).collect();
    looping.push(ip);
    // The cluster's CoreDNS is about to forward to unloop.
    if builder.manifest.kubelet_unit.is_some() {
        looping.extend(cluster_dns);
    }
    original.upstreams(builder, &looping, lease_file)
}

/// Orders the steps so that no client is switched to the service until it replies.
fn order_steps(
    builder: &mut PlanBuilder,
    host: &OriginalResolvConf,
    binary: &str,
) -> anyhow::Result<()> {
    builder.write_manifest()?;
    service::start(builder, binary);
    for stage in [Stage::Pods, Stage::Cluster] {
        let changes = builder.take_changes(stage);
        service::configure_kubelet(&mut builder.plan, changes);
    }
    take_over::start(builder, host);
    if builder.plan.dest.is_live
        && let Some(old) = previous_address(builder)
    {
        builder.plan.steps.extend(old.remove_command().map(Step::Try));
    }
    Ok(())
}

/// The address of the previous install, if this one changes it.
fn previous_address(builder: &PlanBuilder) -> Option<ListenAddress> {
    Some(builder.earlier.as_ref()?.listener).filter(|old| old.ip != builder.manifest.listener.ip)
}

fn add_notes(builder: &mut PlanBuilder) {
    let Manifest { target, listener, kubelet_unit, options, .. } = builder.manifest.clone();
    let state =
        if builder.plan.dest.is_live { "listens" } else { "will, from the next boot, listen" };
    builder.plan.notes.insert(0, format!("unloop {state} on {}, port 53.", listener.ip));
    builder.note("To choose other upstreams: sudo unloop override set ADDRESS");
    if !options.take_over {
        builder.note(
            "The host itself still uses its former resolver. Image pulls, and Service names on \
             the node, go through unloop only with --take-over.",
        );
    }
    let had_pods = builder.earlier.as_ref().is_some_and(|manifest| manifest.kubelet_unit.is_some());
    if had_pods && let Some(old) = previous_address(builder) {
        builder.warn(format!("running CoreDNS pods still ask {}: recreate them now", old.ip));
    }
    // An upgrade that leaves pods' resolver as it is needs no restart.
    let is_switched =
        |file: &ManagedFile| file.part.stage() >= Stage::Pods && builder.plan.writes(&file.path);
    let changes_pods = !had_pods || builder.manifest.files.iter().any(is_switched);
    if let Some(unit) = kubelet_unit.filter(|_| changes_pods || !builder.plan.left_to_do.is_empty())
    {
        let mut command = format!("install {target}{options}");
        if listener.provider == Provider::Network {
            command = command.replace(&format!("--listen {}", listener.ip), "--listen ITS-ADDRESS");
        }
        builder.plan.left_to_do.extend(cluster::follow_up(&command, target, &unit));
    }
}
