//! `install`: from a target and its options to a plan.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{bail, ensure};

use super::address::{Listener, Provider};
use super::corefile::{ClusterZone, Corefile};
use super::draft::Draft;
use super::former::{self, Former, Upstreams};
use super::plan::{Plan, Step};
use super::record::{Record, Stage};
use super::{Options, Site, Target, cluster, systemd, take_over};
use crate::ops::host::{Distribution, ETC_RESOLV_CONF, Node};
use crate::upstream::sources::address::Endpoint;

/// `forward` takes 15 arguments, and one may be needed for a file.
const MAX_COPIED_SERVERS: usize = 14;

pub fn plan(site: &Site, target: Target, options: Options) -> anyhow::Result<Plan> {
    let earlier = Record::read(&site.root)?;
    let (record, node) = new_record(site, target, options, earlier.as_ref())?;
    let mut draft = Draft::new(site, earlier.as_ref(), record);

    let host = Former::read(&draft, Path::new(ETC_RESOLV_CONF))?;
    let kubelet = draft.record.former_resolv_conf.as_ref().map(|path| Former::read(&draft, path));
    let kubelet = kubelet.transpose()?;
    let inherited = kubelet.as_ref().unwrap_or(&host);
    let listener = draft.record.listener;
    if earlier.as_ref().is_none_or(|earlier| earlier.listener.ip != listener.ip) {
        listener.check_hides_none_of([&host, inherited])?;
    }

    let zone = match &node {
        Some(node) if target != Target::Systemd => {
            cluster::wire(&mut draft, node, inherited)?;
            Some(cluster::zone(&mut draft, node)?)
        }
        Some(bystander) => {
            take_over::check_bystander(&mut draft, bystander)?;
            zone_from(&draft.record.options)?
        }
        None => zone_from(&draft.record.options)?,
    };
    let mut lease_file = None;
    if draft.record.options.take_over {
        lease_file = take_over::put(&mut draft, &host)?.filter(|_| inherited.is_the_hosts());
    }
    let corefile = Corefile {
        listen: draft.record.listener.ip,
        upstreams: upstreams(&mut draft, inherited, lease_file, zone.as_ref())?,
        cluster: zone,
        clients: node.map_or_else(Vec::new, |node| node.pod_cidrs.value),
    };
    systemd::put(&mut draft)?;
    corefile.put(&mut draft)?;

    order_steps(&mut draft, &host)?;
    advise(&mut draft);
    Ok(draft.plan)
}

/// The record as far as it is known before any file is planned, and the node whose pods will ask.
fn new_record(
    site: &Site,
    target: Target,
    mut options: Options,
    earlier: Option<&Record>,
) -> anyhow::Result<(Record, Option<Node>)> {
    if let Some(earlier) = earlier {
        let installed = earlier.target;
        ensure!(
            installed == target || installed == Target::Systemd,
            "unloop is installed for {installed}: run `unloop uninstall {installed} --now` first"
        );
        options = options.or(&earlier.options);
    }
    // Pods inherit the host's resolv.conf, so a take-over concerns whichever cluster is there.
    let bystander = || options.take_over.then(|| Distribution::detect(&site.root)).flatten();
    let distribution = target.distribution().or_else(bystander);
    let node = distribution.map(|distribution| Node::read(&site.root, distribution)).transpose()?;
    let kubelet_unit = node.as_ref().map(|node| node.unit.clone());
    if let Some(unit) = &kubelet_unit {
        let is_plain = unit.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:@".contains(&b));
        ensure!(is_plain, "{unit:?} is not the name of a service");
    }
    let remembered = || earlier.filter(|_| target == Target::Microk8s)?.former_resolv_conf.clone();
    let wired = node.as_ref().filter(|_| target != Target::Systemd);
    let record = Record {
        target,
        listener: Listener::choose(site, options.listen, node.as_ref())?,
        options,
        kubelet_unit,
        former_resolv_conf: wired.and_then(cluster::former_resolv_conf).or_else(remembered),
        files: earlier.map_or_else(Vec::new, |record| record.files.clone()),
        directories: earlier.map_or_else(Vec::new, |record| record.directories.clone()),
    };
    Ok((record, node))
}

fn zone_from(options: &Options) -> anyhow::Result<Option<ClusterZone>> {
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

/// The arguments of `forward .`.
fn upstreams(
    draft: &mut Draft<'_>,
    former: &Former,
    lease_file: Option<&str>,
    zone: Option<&ClusterZone>,
) -> anyhow::Result<Vec<String>> {
    let ip = draft.record.listener.ip;
    let cluster_dns = zone.map_or(&[][..], |zone| &zone.servers);
    ensure!(!cluster_dns.contains(&ip), "unloop cannot listen on {ip}, the cluster's DNS address");
    let given = draft.record.options.upstreams.clone();
    if !given.is_empty() {
        given.iter().try_for_each(|upstream| former::check_upstream(draft, upstream))?;
        return Ok(given);
    }
    let mut leads_back: Vec<IpAddr> = draft.earlier.iter().map(|r| r.listener.ip).collect();
    leads_back.push(ip);
    // The cluster's CoreDNS is about to forward to unloop.
    if draft.record.kubelet_unit.is_some() {
        leads_back.extend(cluster_dns);
    }
    let Upstreams { file, copies } = former.upstreams(draft, &leads_back)?;
    let file = file.map(|file| file.display().to_string()).or(lease_file.map(str::to_owned));
    Ok(file.into_iter().chain(copies.iter().take(MAX_COPIED_SERVERS).map(spell)).collect())
}

/// As a resolv.conf would have it, where that is possible.
fn spell(server: &Endpoint) -> String {
    let is_bare = *server == Endpoint::plain(SocketAddr::new(server.ip, 53));
    if is_bare { server.ip.to_string() } else { server.to_string() }
}

/// Nothing is pointed at the service until it replies.
fn order_steps(draft: &mut Draft<'_>, host: &Former) -> anyhow::Result<()> {
    draft.write_record()?;
    systemd::start(draft);
    for stage in [Stage::Pods, Stage::Cluster] {
        let changes = draft.take_changes(stage);
        draft.plan.write_all(changes);
    }
    take_over::start(draft, host);
    if let Some(former) = moved_from(draft).filter(|_| draft.site.is_live) {
        draft.plan.steps.extend(former.remove_command().map(Step::Try));
    }
    Ok(())
}

fn moved_from(draft: &Draft<'_>) -> Option<Listener> {
    draft.earlier.map(|record| record.listener).filter(|old| old.ip != draft.record.listener.ip)
}

fn advise(draft: &mut Draft<'_>) {
    let Record { target, listener, kubelet_unit, options, .. } = draft.record.clone();
    let state = if draft.site.is_live { "listens" } else { "will, from the next boot, listen" };
    draft.plan.notes.insert(0, format!("unloop {state} on {}, port 53.", listener.ip));
    draft.note("To choose other upstreams: sudo unloop override set ADDRESS");
    if !options.take_over {
        draft.note(
            "The host itself still uses its former resolver. Image pulls, and Service names on \
             the node, go through unloop only with --take-over.",
        );
    }
    let had_pods = draft.earlier.is_some_and(|record| record.kubelet_unit.is_some());
    if let Some(former) = moved_from(draft).filter(|_| had_pods) {
        draft.warn(format!("running CoreDNS pods still ask {}: recreate them now", former.ip));
    }
    if let Some(unit) = kubelet_unit {
        let mut command = format!("install {target}{options}");
        if listener.provider == Provider::Network {
            command = command.replace(&format!("--listen {}", listener.ip), "--listen ITS-ADDRESS");
        }
        draft.plan.left_to_do.extend(cluster::follow_up(&command, target, &unit));
    }
}
