//! `uninstall`: from the manifest to a plan that restores the original files.

use std::path::Path;

use anyhow::{bail, ensure};

use super::manifest::{FileVersions, ManagedFile, Manifest, Stage, backup_path};
use super::plan::{Change, Plan};
use super::targets::cluster;
use super::{Destination, FileState, InstallTarget, paths, service, take_over};
use crate::ops::host::{Container, Distribution, Node};
use crate::support::state_dir::SYSTEM_DIR;

/// When the service goes, on a live host whose pods or other containers may still ask it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServiceRemoval {
    /// In a later run, once they have been recreated.
    Later,
    /// In this run, which fails if any still asks it.
    Now,
    /// In this run, even if that breaks their DNS.
    Forced,
}

pub fn plan_removal(
    dest: Destination,
    target: InstallTarget,
    when: ServiceRemoval,
) -> anyhow::Result<Plan> {
    let mut plan = Plan::new(dest.clone());
    let Some(mut manifest) = Manifest::read(&dest.root)? else {
        plan.notes.push("unloop is not installed here.".to_owned());
        return Ok(plan);
    };
    let installed = manifest.target;
    ensure!(installed == target, "unloop is installed for {installed}, not for {target}");
    // A kubelet installed after the take-over has also given unloop's address to pods.
    if manifest.kubelet_unit.is_none() && manifest.options.take_over {
        manifest.kubelet_unit = Distribution::detect(&dest.root).map(|distribution| {
            let node = Node::read(&dest.root, distribution);
            node.map_or_else(|_| "kubelet".to_owned(), |node| node.unit)
        });
    }
    let mut clients = if dest.is_live { Container::all(&dest.root) } else { Vec::new() };
    clients.retain(|container| container.asks(manifest.listener.ip));
    let may_have_clients = dest.is_live && manifest.kubelet_unit.is_some() || !clients.is_empty();
    let keeps_service = may_have_clients && when == ServiceRemoval::Later;
    let was_switched = manifest.files.iter().any(|file| file.part.stage() >= Stage::Cluster);
    if when == ServiceRemoval::Now && !clients.is_empty() {
        let advice = match was_switched {
            true => {
                format!("First run `unloop uninstall {target}`, and take the steps that it lists")
            }
            false => format!("Recreate them first. {}", how_to_recreate(&manifest)),
        };
        bail!(
            "these still ask unloop on {}, and would lose their DNS:{}\n{advice}. \
             --force removes the service anyway",
            manifest.listener.ip,
            clients.iter().map(|client| format!("\n  {client}")).collect::<String>()
        );
    }
    if when == ServiceRemoval::Now
        && let Some(unit) = kubelet_that_needs_us(&dest, &manifest, was_switched)
    {
        let first = format!("run `unloop uninstall {target}`, and then ");
        bail!(
            "{unit} still runs with {}, and could start no pod without it. First {}run \
             `systemctl restart {unit}`. --force removes the file anyway",
            paths::KUBELET_RESOLV_CONF,
            if was_switched { first.as_str() } else { "" }
        );
    }

    let host = restore(&mut plan, &manifest, Stage::Host)?;
    take_over::switch(&mut plan, host);
    let cluster = restore(&mut plan, &manifest, Stage::Cluster)?;
    service::configure_kubelet(&mut plan, cluster);
    if keeps_service {
        let restored: Vec<_> =
            manifest.files.extract_if(.., |f| f.part.stage() >= Stage::Cluster).collect();
        manifest.options.take_over = false;
        drop_files(&mut plan, manifest.to_file()?, &restored)?;
    } else {
        let mut files = restore(&mut plan, &manifest, Stage::Pods)?;
        files.extend(restore(&mut plan, &manifest, Stage::Service)?);
        service::stop(&mut plan, manifest.listener, files);
        drop_files(&mut plan, FileState::Absent, &manifest.files)?;
        for dir in manifest.directories.iter().rev().filter(|dir| dest.root.exists(dir)) {
            plan.write_all(Change::new(dir, FileState::Directory, FileState::Absent));
        }
        plan.notes.push(format!("The override, if there is one, stays in {SYSTEM_DIR}."));
    }

    if (keeps_service || was_switched)
        && let Some(unit) = &manifest.kubelet_unit
    {
        plan.left_to_do.extend(cluster::follow_up(&format!("uninstall {target}"), target, unit));
    }
    let clients = clients.iter().map(Container::to_string).collect::<Vec<_>>().join(", ");
    if keeps_service {
        plan.notes.push("unloop keeps running for the pods that still point at it.".to_owned());
        if !clients.is_empty() {
            let how = how_to_recreate(&manifest);
            plan.left_to_do.push(format!("Recreate what still asks unloop: {clients}. {how}"));
        }
        plan.left_to_do.push(format!("Then, on every node: unloop uninstall {target} --now"));
    } else if !clients.is_empty() {
        plan.warnings.push(format!("these have no DNS until they are recreated: {clients}"));
    }
    Ok(plan)
}

/// The kubelet's unit, unless it is stopped or has restarted since its settings were restored.
fn kubelet_that_needs_us<'a>(
    dest: &Destination,
    manifest: &'a Manifest,
    was_switched: bool,
) -> Option<&'a str> {
    manifest.find(Path::new(paths::KUBELET_RESOLV_CONF)).filter(|_| dest.is_live)?;
    let unit = manifest.kubelet_unit.as_deref()?;
    let uptime = service::uptime(unit)?;
    // The run that restored them wrote the manifest last.
    let restored = Path::new(paths::MANIFEST).metadata().and_then(|it| it.modified()).ok()?;
    (was_switched || restored.elapsed().is_ok_and(|since| since < uptime)).then_some(unit)
}

fn how_to_recreate(manifest: &Manifest) -> &'static str {
    match manifest.kubelet_unit {
        Some(_) => {
            "A reboot recreates every pod, even the static ones, which `kubectl delete` cannot"
        }
        None => "A container reads the host's resolv.conf again when it is restarted",
    }
}

/// The changes that undo one stage, newest file first.
fn restore(plan: &mut Plan, manifest: &Manifest, stage: Stage) -> anyhow::Result<Vec<Change>> {
    let mut changes = Vec::new();
    for file in manifest.files.iter().rev().filter(|file| file.part.stage() == stage) {
        let found = FileVersions::new(&plan.dest.root, Some(manifest), &file.path)?;
        if found.has_edit {
            plan.save_edit(&file.path, &found.current)?;
        }
        changes.extend(Change::new(&file.path, found.current, found.original));
    }
    Ok(changes)
}

/// Replaces the manifest, and only then removes the backups of `files`.
fn drop_files(plan: &mut Plan, manifest: FileState, files: &[ManagedFile]) -> anyhow::Result<()> {
    plan.write(Path::new(paths::MANIFEST), manifest)?;
    files.iter().try_for_each(|file| plan.write(&backup_path(&file.path), FileState::Absent))
}
