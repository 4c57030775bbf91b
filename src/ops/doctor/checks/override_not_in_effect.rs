//! unloop is installed, but the cluster's queries do not reach it yet.

use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::ops::discovery::objects::{Pod, SYSTEM_NAMESPACE};
use crate::ops::discovery::{Fact, Unavailable, listed, quoted};
use crate::ops::doctor::{ClusterCorefile, Facts, Notes, ResolvFile, Severity, fixes};
use crate::ops::host::{ETC_RESOLV_CONF, Node, Origin};
use crate::ops::install::paths::{ENABLING_LINK, KUBELET_RESOLV_CONF, MANIFEST, UNIT};
use crate::ops::install::taken_over_for;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    if !facts.is_unloop_installed() {
        return Ok(());
    }
    check_host(facts, notes);
    let node = facts.site.node()?;
    let Some(file) = facts.inherited()?.filter(|file| facts.names_only_unloop(file.kept())) else {
        return report_kubelet_setting(facts, node, notes);
    };
    if let Some(old) = node.started_with.as_ref().filter(|old| old.value != file.path) {
        let message = format!(
            "the kubelet still runs with {} ({}): {} has not restarted since unloop was installed",
            old.value.display(),
            old.origin,
            node.distribution
        );
        let fix = format!("{} && {}", fixes::restart(node), fixes::recreate_dns_pods(facts));
        notes.add(Severity::Warning, message, fix);
        return Ok(());
    }

    // A running CoreDNS's own resolv.conf is the best evidence, if this user may read it.
    let processes = facts.site.root.read_in_processes("coredns", ETC_RESOLV_CONF);
    for (process, bytes) in &processes {
        let seen = ResolvFile::parse(ETC_RESOLV_CONF.as_ref(), bytes);
        if !facts.names_only_unloop(seen.kept()) {
            let servers = listed(seen.nameservers.iter().map(|server| server.address()));
            let message = format!("the running CoreDNS (process {process}) still uses {servers}");
            notes.add(Severity::Warning, message, restart_all(facts, node));
        }
    }

    let cluster = facts.site.cluster()?;
    let corefile = ClusterCorefile::read(cluster).ok();
    if let Some(forward) = corefile.as_ref().and_then(ClusterCorefile::default_forward)
        && !forward.uses_resolv_conf()
        && facts.forwarding().pod_override.is_none()
        && !forward.targets().any(|it| it.parse().is_ok_and(|address| facts.is_unloop(address)))
    {
        let message = format!("CoreDNS goes around unloop, by {forward}");
        let kubectl = cluster.kubectl(SYSTEM_NAMESPACE);
        let change = fixes::comment("forward . /etc/resolv.conf");
        let config_map = quoted(&forward.source.config_map);
        let recreate = fixes::recreate_dns_pods(facts);
        let fix = format!("{kubectl} edit configmap {config_map} && {recreate}{change}");
        notes.add(Severity::Warning, message, fix);
    }

    let own_name = node_name(facts, node)?;
    let mut pods = cluster.dns_pods()?;
    pods.retain(Pod::is_current);
    for pod in &pods {
        match &pod.spec.node_name {
            Some(other) if *other != own_name => {
                let message = format!(
                    "CoreDNS pod {} runs on node {other}, not on {own_name}, and uses that node's \
                     resolvers: unloop must be installed there too, with the same override",
                    pod.metadata.name
                );
                let install = fixes::install(facts);
                notes.add(Severity::Warning, message, install + &fixes::comment("on that node"));
            }
            Some(_) if processes.is_empty() && predates(facts, pod, &file.path) => {
                let message = format!(
                    "CoreDNS pod {} started before {} was written, and keeps the nameservers that \
                     it started with",
                    pod.metadata.name,
                    file.path.display()
                );
                notes.add(Severity::Warning, message, restart_all(facts, node));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Finds what `install` has set up on the host itself, and someone has since undone.
fn check_host(facts: &Facts, notes: &mut Notes) {
    let root = &facts.site.root;
    if root.exists(MANIFEST) && root.exists(UNIT) && !root.exists(ENABLING_LINK) {
        let message = "unloop's service is disabled, so nothing will answer after a reboot";
        notes.add(
            Severity::Error,
            message.to_owned(),
            "sudo systemctl enable --now unloop".to_owned(),
        );
    }
    if let (Some(target), Ok(file)) = (taken_over_for(root), facts.host_resolv_conf())
        && !file.kept().first().is_some_and(|server| facts.is_unloop(server.ip()))
    {
        let message = format!(
            "{ETC_RESOLV_CONF} has been replaced since `--take-over`, so the override does not \
             apply to this host's own lookups"
        );
        notes.add(Severity::Warning, message, format!("sudo unloop install {target}"));
    }
}

fn report_kubelet_setting(facts: &Facts, node: &Node, notes: &mut Notes) -> Fact<()> {
    let is_ours = |path: &Path| path == Path::new(KUBELET_RESOLV_CONF);
    let is_outranked = node.resolv_confs.iter().any(|setting| is_ours(&setting.value));
    match node.resolv_conf() {
        Some(winner) if is_outranked => {
            let message = format!(
                "the kubelet does not use unloop: its resolv-conf is {} ({}), which outranks the \
                 setting that unloop installed",
                winner.value.display(),
                winner.origin
            );
            let fix = fixes::change_setting(node, &winner.origin, "remove resolv-conf");
            let fix = fixes::then(&fix, &fixes::recreate_dns_pods(facts));
            notes.add(Severity::Error, message, fix);
        }
        setting => {
            let origin = setting.map_or(&Origin::Default, |setting| &setting.origin);
            let file = facts.inherited()?.map(|file| file.path.display().to_string());
            let message = format!(
                "unloop is installed, but the kubelet gives pods {} ({origin}), which does not \
                 name unloop alone, so the override does not apply to them",
                file.as_deref().unwrap_or("8.8.8.8")
            );
            notes.add(Severity::Warning, message, fixes::install(facts));
        }
    }
    Ok(())
}

/// The command that recreates the pods, after restarting the kubelet unless it is known to be up to date.
fn restart_all(facts: &Facts, node: &Node) -> String {
    match node.started_with {
        Some(_) => fixes::recreate_dns_pods(facts),
        None => format!("{} && {}", fixes::restart(node), fixes::recreate_dns_pods(facts)),
    }
}

fn node_name(facts: &Facts, node: &Node) -> Fact<String> {
    let read = |file| facts.site.root.read_text(file).ok().flatten();
    let name =
        node.name.clone().or_else(|| read("/proc/sys/kernel/hostname").or(read("/etc/hostname")));
    let name = name.ok_or_else(|| Unavailable::new("this node's name is not known"))?;
    Ok(name.trim().to_lowercase())
}

fn predates(facts: &Facts, pod: &Pod, file: &Path) -> bool {
    let compare = || {
        let written = facts.site.root.locate(file).ok()?.metadata().ok()?.modified().ok()?;
        let written = i64::try_from(written.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
        let started: jiff::Timestamp = pod.status.start_time.as_ref()?.parse().ok()?;
        Some(started.as_second() < written)
    };
    compare().unwrap_or(false)
}
