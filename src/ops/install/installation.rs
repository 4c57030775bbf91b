//! `install`: from a target and its options to a plan.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::ensure;

use super::address::{ListenAddress, Provider};
use super::corefile::Corefile;
use super::manifest::{FileKind, ManagedFile, Manifest, Stage};
use super::original_resolv_conf::{ManagedBy, OriginalResolvConf};
use super::plan::{Plan, Step};
use super::resolved::{self, Resolved};
use super::targets::{cluster, systemd};
use super::upstreams::Former;
use super::{
    Destination, InstallTarget, Options, PlanBuilder, containers, paths, service, take_over,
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

    containers::put(&mut builder, inherited, node.as_ref())?;
    let wired = target.cluster().zip(node.as_ref());
    let zone = if let Some((cluster_target, node)) = &wired {
        (cluster_target.configure_kubelet)(&mut builder, node)?;
        Some(cluster::zone(&mut builder, node)?)
    } else {
        if let Some(node) = &node {
            systemd::check_take_over(&mut builder, node)?;
        }
        systemd::zone(&builder.manifest.options)?
    };
    let mut former = Former { host: &host, inherited, lease_file: None, resolved: None };
    let mut resolved = None;
    if builder.manifest.options.take_over {
        if host.managed_by == ManagedBy::Resolved {
            former.resolved = Some(resolved.insert(Resolved::put_drop_in(&mut builder)?).position);
        }
        former.lease_file = take_over::put(&mut builder, &host)?;
    }
    let upstreams = former.upstreams(&mut builder, zone.as_ref())?;
    let cluster = zone.map(|zone| former.cluster_block(&mut builder, zone, wired.map(|it| it.1)));
    let corefile = Corefile {
        cluster: cluster.transpose()?.flatten(),
        listen: listen_addresses(&builder.manifest, &host),
        upstreams,
        follows_resolved: resolved.is_some(),
        clients: node.map_or_else(Vec::new, |node| node.pod_cidrs.value),
        has_kernel_cache: builder.manifest.options.has_kernel_cache(),
    };
    let binary = service::put(&mut builder)?;
    if let Some(resolved) = resolved {
        resolved.put_follower(&mut builder, binary, &corefile.upstreams)?;
    }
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
        listener: ListenAddress::choose(dest, &options, node.as_ref(), earlier)?,
        options,
        kubelet_unit,
        former_resolv_conf,
        is_tenant: earlier.is_some_and(|manifest| manifest.is_tenant),
        files: earlier.map_or_else(Vec::new, |manifest| manifest.files.clone()),
        directories: earlier.map_or_else(Vec::new, |manifest| manifest.directories.clone()),
    };
    Ok((manifest, node))
}

/// A host without pods has its resolver on 127.0.0.1 as well, unless another one is there.
fn listen_addresses(manifest: &Manifest, host: &OriginalResolvConf) -> Vec<IpAddr> {
    let Manifest { listener, options, kubelet_unit, .. } = manifest;
    let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
    let is_taken = host.has_nameserver(loopback) && host.managed_by != ManagedBy::Resolved
        || options.upstreams.contains(&SocketAddr::new(loopback, 53).to_string());
    let is_added = options.listen.is_none() && kubelet_unit.is_none() && listener.ip != loopback;
    [listener.ip].into_iter().chain((is_added && !is_taken).then_some(loopback)).collect()
}

/// Orders the steps so that no client is switched to the service until it replies.
fn order_steps(
    builder: &mut PlanBuilder,
    host: &OriginalResolvConf,
    binary: &str,
) -> anyhow::Result<()> {
    builder.write_manifest()?;
    service::start(builder, binary);
    if builder.plan.dest.is_live && builder.plan.writes(Path::new(paths::COREFILE)) {
        builder.plan.steps.push(Step::ConfirmCorefile);
    }
    resolved::start_follower(builder, binary);
    let [pods, cluster, on_host] =
        [Stage::Pods, Stage::Cluster, Stage::Host].map(|stage| builder.take_changes(stage));
    take_over::await_answer(builder, host, !(cluster.is_empty() && on_host.is_empty()));
    builder.plan.write_all(pods);
    service::configure_kubelet(&mut builder.plan, cluster);
    take_over::switch(&mut builder.plan, on_host);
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
    let is_switched = |file: &ManagedFile| {
        file.part.stage() >= Stage::Pods
            && file.part != FileKind::FallbackGuard
            && builder.plan.writes(&file.path)
    };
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
