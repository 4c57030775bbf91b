//! The service, which every target has: the binary and its unit.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};

use super::address::{ListenAddress, Provider};
use super::manifest::{Manifest, Stage};
use super::plan::{Change, Command, Plan, Step};
use super::{FileKind, FileState, HEADER, PlanBuilder, paths};
use crate::server::control;
use crate::support::state_dir::{SYSTEM_DIR, StateDir};

const UNIT_TEMPLATE: &str = include_str!("unloop.service");
/// systemd adds these to what the unit has already.
const KERNEL_CACHE: &str = "# For kernel_cache.
AmbientCapabilities=CAP_BPF CAP_NET_ADMIN
CapabilityBoundingSet=CAP_BPF CAP_NET_ADMIN
SystemCallFilter=bpf
";

/// Returns the path of the binary.
pub(super) fn put(builder: &mut PlanBuilder) -> anyhow::Result<&'static str> {
    let binary = put_binary(builder)?;
    let unit = unit(binary, builder.manifest.listener, &cluster_units(&builder.manifest));
    let unit = unit.replace("@cluster@", &cluster_settings(builder));
    let has_kernel_cache = builder.manifest.options.has_kernel_cache();
    let unit = unit.replace("@kernel_cache@", if has_kernel_cache { KERNEL_CACHE } else { "" });
    builder.put(FileKind::Unit, paths::UNIT, FileState::text(unit))?;
    builder.put(FileKind::Unit, paths::ENABLING_LINK, FileState::Symlink(paths::UNIT.into()))?;
    Ok(binary)
}

/// The unit's lines for following a cluster's override.
fn cluster_settings(builder: &mut PlanBuilder) -> String {
    let Some(path) = builder.manifest.options.kubeconfig().map(str::to_owned) else {
        return String::new();
    };
    if !builder.root.exists(&path) {
        builder.warn(format!("{path} does not exist: restart the service once it does"));
    }
    format!(
        "# The service gets a copy of the kubeconfig at each start, or an empty one if that is missing.\n\
         LoadCredential=kubeconfig:{path}\n\
         SetCredential=kubeconfig:{{}}\n\
         Environment=UNLOOP_FOLLOW_CLUSTER=/run/credentials/unloop.service/kubeconfig\n"
    )
}

/// Plans the copy of the running binary, and returns the path that the unit must run.
fn put_binary(builder: &mut PlanBuilder) -> anyhow::Result<&'static str> {
    let bytes = std::env::current_exe()
        .and_then(std::fs::read)
        .context("cannot read the running program, to copy it")?;
    let binary = FileState::File { bytes, mode: 0o755, owner: None };
    // A copy of the package's binary would miss its upgrades, and hide them on the PATH.
    if FileState::read(&builder.root, Path::new(paths::PACKAGED_BINARY))?.satisfies(&binary) {
        return Ok(paths::PACKAGED_BINARY);
    }
    builder.put(FileKind::Binary, paths::BINARY, binary)?;
    Ok(paths::BINARY)
}

/// The services that unloop must start before.
fn cluster_units(manifest: &Manifest) -> Vec<&str> {
    let mut units = manifest.target.cluster().map_or(Vec::new(), |target| target.units.to_vec());
    let found = manifest.kubelet_unit.as_deref().filter(|unit| !units.contains(unit));
    units.extend(found);
    units
}

fn unit(binary: &str, listener: ListenAddress, before: &[&str]) -> String {
    let mut ordering: String = before.iter().map(|u| format!("Before={u}.service\n")).collect();
    if matches!(listener.provider, Provider::Network | Provider::NetworkOrUnit) {
        ordering += "After=network-online.target\nWants=network-online.target\n";
    }
    // `+` runs this one command outside the sandbox.
    let (ip, Command(add)) = (listener.ip, listener.add_command());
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
pub(super) fn start(builder: &mut PlanBuilder, binary: &str) {
    let changes = builder.take_changes(Stage::Service);
    if !builder.plan.dest.is_live {
        return builder.plan.write_all(changes);
    }
    let (listener, plan) = (builder.manifest.listener, &mut builder.plan);
    let previous = builder.earlier.as_ref().map(|manifest| manifest.listener);
    let replaces_a_unit = builder.root.exists(paths::UNIT);
    let is_stale = !changes.is_empty() || runs_a_replaced_binary();
    // Only a restart puts a new unit in force.
    let keeps_unit = changes.iter().all(|change| change.path != Path::new(paths::UNIT));

    if previous.is_none_or(|previous| previous.ip != listener.ip) {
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
    plan.steps.push(Step::Run(match is_stale {
        false => systemctl("start unloop"),
        true if keeps_unit && can_hand_over() => {
            Command(format!("{binary} restart --state-dir {SYSTEM_DIR}"))
        }
        true => systemctl("restart unloop"),
    }));
    plan.steps.push(Step::AwaitReply(listener.ip));
}

/// Plans stopping the service, and then the `changes` that remove its files.
pub(super) fn stop(plan: &mut Plan, listener: ListenAddress, changes: Vec<Change>) {
    if !plan.dest.is_live {
        return plan.write_all(changes);
    }
    if plan.dest.root.exists(paths::UNIT) {
        plan.steps.push(Step::OnUndo(systemctl("start unloop")));
        plan.steps.push(Step::Run(systemctl("stop unloop")));
    }
    plan.steps.push(Step::OnUndo(systemctl("daemon-reload")));
    plan.write_all(changes);
    plan.steps.push(Step::Try(systemctl("daemon-reload")));
    plan.steps.extend(listener.remove_command().map(Step::Try));
}

/// Plans `changes` to the kubelet's settings, and has systemd read those that are part of a unit.
pub(super) fn configure_kubelet(plan: &mut Plan, changes: Vec<Change>) {
    let changes_unit = changes.iter().any(|change| change.path.starts_with("/etc/systemd/system"));
    let reload = (plan.dest.is_live && changes_unit).then(|| systemctl("daemon-reload"));
    plan.steps.extend(reload.clone().map(Step::OnUndo));
    plan.write_all(changes);
    plan.steps.extend(reload.map(Step::Run));
}

pub(super) fn systemctl(words: &str) -> Command {
    Command(format!("systemctl {words}"))
}

fn can_hand_over() -> bool {
    let status = control::ask_status(&StateDir::for_daemon(Some(SYSTEM_DIR.as_ref()), None));
    matches!(status, Ok(Some(status)) if status.can_hand_over)
}

/// Whether the binary was replaced by hand while the service ran, which calls for a restart.
fn runs_a_replaced_binary() -> bool {
    property("unloop", "MainPID")
        .and_then(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).ok())
        .is_some_and(|program| program.to_string_lossy().ends_with(" (deleted)"))
}

/// For how long a unit has been running, if it is.
pub(super) fn uptime(unit: &str) -> Option<Duration> {
    property(unit, "MainPID").filter(|&pid| pid != 0)?;
    let started = Duration::from_micros(property(unit, "ExecMainStartTimestampMonotonic")?);
    Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?.checked_sub(started)
}

fn property(unit: &str, name: &str) -> Option<u64> {
    let shown = std::process::Command::new("systemctl")
        .args(["show", &format!("--property={name}"), "--value", unit])
        .output();
    String::from_utf8(shown.ok()?.stdout).ok()?.trim().parse().ok()
}
