//! The service, which every target has: the binary and its unit.

use std::path::Path;

use anyhow::Context;

use super::address::{Listener, Provider};
use super::draft::Draft;
use super::entry::Entry;
use super::plan::{Change, Command, Plan, Step};
use super::record::{Part, Record, Stage};
use super::{HEADER, Site, Target, paths};

const UNIT_TEMPLATE: &str = include_str!("unloop.service");
/// The link that `systemctl enable` would make.
const ENABLING_LINK: &str = "/etc/systemd/system/multi-user.target.wants/unloop.service";

pub(super) fn put(draft: &mut Draft<'_>) -> anyhow::Result<()> {
    let binary = put_binary(draft)?;
    let unit = unit(binary, draft.record.listener, &cluster_units(&draft.record));
    draft.put(Part::Unit, paths::UNIT, Entry::text(unit))?;
    draft.put(Part::Unit, ENABLING_LINK, Entry::Link(paths::UNIT.into()))
}

/// Gives the path that the unit is to run.
fn put_binary(draft: &mut Draft<'_>) -> anyhow::Result<&'static str> {
    let bytes = std::env::current_exe()
        .and_then(std::fs::read)
        .context("cannot read the running program, to copy it")?;
    let binary = Entry::File { bytes, mode: 0o755, owner: None };
    // A copy of the package's binary would miss its upgrades, and hide them on the PATH.
    if Entry::read(draft.root, Path::new(paths::PACKAGED_BINARY))?.satisfies(&binary) {
        return Ok(paths::PACKAGED_BINARY);
    }
    draft.put(Part::Binary, paths::BINARY, binary)?;
    Ok(paths::BINARY)
}

/// A host without its distribution yet may become a server or an agent.
fn cluster_units(record: &Record) -> Vec<&str> {
    let mut units = match record.target {
        Target::K3s => vec!["k3s", "k3s-agent"],
        Target::Rke2 => vec!["rke2-server", "rke2-agent"],
        Target::Systemd | Target::Microk8s => Vec::new(),
    };
    let found = record.kubelet_unit.as_deref().filter(|unit| !units.contains(unit));
    units.extend(found);
    units
}

fn unit(binary: &str, listener: Listener, before: &[&str]) -> String {
    let mut ordering: String = before.iter().map(|u| format!("Before={u}.service\n")).collect();
    if matches!(listener.provider, Provider::Network | Provider::NetworkOrUnit) {
        ordering += "After=network-online.target\nWants=network-online.target\n";
    }
    // `+` runs this one command outside the sandbox.
    let (ip, add) = (listener.ip, listener.add_command());
    let preparation = match listener.provider {
        Provider::Kernel | Provider::Network => String::new(),
        Provider::Unit => format!("ExecStartPre=+{add}\n"),
        Provider::NetworkOrUnit => {
            format!("ExecStartPre=+/bin/sh -c 'ip -o address show to {ip} | grep -q . || {add}'\n")
        }
    };
    let unit = UNIT_TEMPLATE.replace("@binary@", binary).replace("@preparation@", &preparation);
    format!("{HEADER}{}", unit.replace("@ordering@", &ordering))
}

/// Plans the writing of the service's files and, on a live host, its start.
pub(super) fn start(draft: &mut Draft<'_>) {
    let changes = draft.take_changes(Stage::Service);
    if !draft.site.is_live {
        return draft.plan.write_all(changes);
    }
    let (listener, plan) = (draft.record.listener, &mut draft.plan);
    let former = draft.earlier.map(|record| record.listener);
    let replaces_a_unit = draft.root.exists(paths::UNIT);
    let is_stale = !changes.is_empty() || runs_a_replaced_binary();

    if former.is_none_or(|former| former.ip != listener.ip) {
        plan.steps.extend(listener.remove_command().map(Step::OnUndo));
    }
    if !changes.is_empty() {
        if replaces_a_unit {
            plan.steps.push(Step::OnUndo(systemctl("restart unloop")));
        }
        plan.steps.push(Step::OnUndo(systemctl("daemon-reload")));
        plan.write_all(changes);
        plan.steps.push(Step::Run(systemctl("daemon-reload")));
    }
    if !replaces_a_unit {
        plan.steps.push(Step::OnUndo(systemctl("stop unloop")));
    }
    plan.steps.push(Step::Run(systemctl(if is_stale { "restart unloop" } else { "start unloop" })));
    plan.steps.push(Step::AwaitReply(listener.ip));
}

/// Plans the end of the service, around the `changes` that take its files away.
pub(super) fn stop(plan: &mut Plan, site: &Site, listener: Listener, changes: Vec<Change>) {
    if !site.is_live {
        return plan.write_all(changes);
    }
    if site.root.exists(paths::UNIT) {
        plan.steps.push(Step::OnUndo(systemctl("start unloop")));
        plan.steps.push(Step::Run(systemctl("stop unloop")));
    }
    plan.steps.push(Step::OnUndo(systemctl("daemon-reload")));
    plan.write_all(changes);
    plan.steps.push(Step::Try(systemctl("daemon-reload")));
    plan.steps.extend(listener.remove_command().map(Step::Try));
}

pub(super) fn systemctl(words: &str) -> Command {
    Command::new(&format!("systemctl {words}"))
}

/// Whether the binary was replaced by hand while the service ran, so that only a restart is left.
fn runs_a_replaced_binary() -> bool {
    let shown = std::process::Command::new("systemctl")
        .args(["show", "--property=MainPID", "--value", "unloop"])
        .output();
    let pid = shown.ok().and_then(|o| String::from_utf8(o.stdout).ok()?.trim().parse::<u32>().ok());
    pid.and_then(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).ok())
        .is_some_and(|program| program.to_string_lossy().ends_with(" (deleted)"))
}
