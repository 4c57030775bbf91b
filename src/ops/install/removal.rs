//! `uninstall`: from the record to a plan that puts back what was there.

use std::path::Path;

use anyhow::ensure;

use super::entry::Entry;
use super::plan::{Change, Plan};
use super::record::{Managed, Record, Stage, Survey, backup_path};
use super::{Site, Target, cluster, paths, systemd, take_over};
use crate::ops::host::{Distribution, Node};
use crate::support::state_dir::SYSTEM_DIR;

/// Unless `now`, a live cluster's node is only unwired: its running pods still ask the service.
pub fn plan_removal(site: &Site, target: Target, now: bool) -> anyhow::Result<Plan> {
    let mut plan = Plan::default();
    let Some(mut record) = Record::read(&site.root)? else {
        plan.notes.push("unloop is not installed here.".to_owned());
        return Ok(plan);
    };
    let installed = record.target;
    ensure!(installed == target, "unloop is installed for {installed}, not for {target}");
    // A kubelet that came after the take-over has handed our address to pods all the same.
    if record.kubelet_unit.is_none() && record.options.take_over {
        record.kubelet_unit = Distribution::detect(&site.root).map(|distribution| {
            let node = Node::read(&site.root, distribution);
            node.map_or_else(|_| "kubelet".to_owned(), |node| node.unit)
        });
    }
    let keeps_service = site.is_live && record.kubelet_unit.is_some() && !now;
    let is_wired = record.files.iter().any(|file| file.part.stage() >= Stage::Cluster);

    let host = restore(&mut plan, site, &record, Stage::Host)?;
    take_over::switch(&mut plan, site, host);
    let cluster = restore(&mut plan, site, &record, Stage::Cluster)?;
    plan.write_all(cluster);
    if keeps_service {
        let restored: Vec<_> =
            record.files.extract_if(.., |f| f.part.stage() >= Stage::Cluster).collect();
        record.options.take_over = false;
        forget(&mut plan, site, record.to_entry()?, &restored)?;
    } else {
        let mut service = restore(&mut plan, site, &record, Stage::Pods)?;
        service.extend(restore(&mut plan, site, &record, Stage::Service)?);
        systemd::stop(&mut plan, site, record.listener, service);
        forget(&mut plan, site, Entry::Absent, &record.files)?;
        let made = record.directories.iter().rev().filter(|dir| site.root.exists(dir));
        plan.write_all(made.filter_map(|dir| Change::new(dir, Entry::Directory, Entry::Absent)));
        plan.notes.push(format!("The override, if there is one, stays in {SYSTEM_DIR}."));
    }

    if let Some(unit) = record.kubelet_unit.filter(|_| keeps_service || is_wired) {
        plan.left_to_do.extend(cluster::follow_up(&format!("uninstall {target}"), target, &unit));
        if keeps_service {
            plan.notes.push("unloop keeps running for the pods that still point at it.".to_owned());
            plan.left_to_do.push(format!("Then, on every node: unloop uninstall {target} --now"));
        } else if site.is_live {
            plan.warnings.push("CoreDNS has no upstream until you take the steps below".to_owned());
        }
    }
    Ok(plan)
}

/// The changes that undo one stage, newest file first.
fn restore(
    plan: &mut Plan,
    site: &Site,
    record: &Record,
    stage: Stage,
) -> anyhow::Result<Vec<Change>> {
    let mut changes = Vec::new();
    for Managed { path, .. } in record.files.iter().rev().filter(|f| f.part.stage() == stage) {
        let Survey { current, original, has_edit } = Survey::new(&site.root, Some(record), path)?;
        if has_edit {
            plan.save_edit(&site.root, path, &current)?;
        }
        changes.extend(Change::new(path, current, original));
    }
    Ok(changes)
}

/// Replaces the record, and only then drops the backups that the old one needed.
fn forget(plan: &mut Plan, site: &Site, record: Entry, files: &[Managed]) -> anyhow::Result<()> {
    plan.write_all(Change::to(&site.root, Path::new(paths::RECORD), record)?);
    for file in files {
        plan.write_all(Change::to(&site.root, &backup_path(&file.path), Entry::Absent)?);
    }
    Ok(())
}
