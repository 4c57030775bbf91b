//! An input is there, but cannot be read or parsed, so a report without errors would mean nothing.

use std::path::Path;

use rustix::process::geteuid;

use super::{Facts, Notes, Severity, fixes};
use crate::ops::discovery::objects::SYSTEM_NAMESPACE;
use crate::ops::discovery::{Cluster, Input, Unavailable, quoted};
use crate::upstream::sources::override_file::Override;

/// `skipped` are the reasons that the other checks gave.
pub(super) fn check<'a>(facts: &Facts, skipped: impl Iterator<Item = &'a Unavailable>) -> Notes {
    let mut notes = Notes::new("unreadable-input");
    let mut seen = Vec::new();
    for reason in skipped.cloned().chain(hidden_by_defaults(facts)) {
        let Some(input) = reason.unreadable.as_ref().filter(|_| !seen.contains(&reason)) else {
            continue;
        };
        let message = format!("{reason}. What rests on it was not checked");
        notes.add(Severity::Error, message, fix(facts, input, &reason.to_string()));
        seen.push(reason);
    }
    if let Ok(status) = facts.daemon()
        && let Some(error) = &status.load_error
    {
        let message = format!("unloop runs on an earlier Corefile, because of this: {error}");
        let file = Path::new(&status.corefile);
        let fix = match facts.is_unloop_installed() {
            true => fixes::then(&fixes::edit(file, "correct it"), "sudo systemctl reload unloop"),
            false => fixes::edit(file, "correct it, and send the daemon HUP"),
        };
        notes.add(Severity::Error, message, fix);
    }
    if let Some((file, error)) = override_error(facts) {
        let message = format!("the override in {file} is not in force: {error}");
        let fix = match (is_denied(&error), facts.daemon()) {
            (true, Ok(_)) => format!("sudo chmod a+r {}", quoted(file)),
            (true, Err(_)) => as_root(),
            (false, _) => fixes::edit(Path::new(&file), "correct it"),
        };
        notes.add(Severity::Error, message, fix);
    }
    notes
}

/// The errors of inputs for which the checks fall back on another source.
fn hidden_by_defaults(facts: &Facts) -> impl Iterator<Item = Unavailable> {
    let cluster = facts.site.cluster();
    let errors = [
        facts.host_resolv_conf().err(),
        facts.host_servers().err(),
        cluster.clone().and_then(Cluster::kubeadm_settings).err(),
        cluster.and_then(Cluster::kubelet_settings).err(),
        facts.forwarding().pod_override.clone().and_then(Result::err),
    ];
    errors.into_iter().flatten()
}

/// The override file, and what is wrong with it.
fn override_error(facts: &Facts) -> Option<(String, String)> {
    if let Ok(status) = facts.daemon() {
        return Some((status.override_file.clone(), status.override_error.clone()?));
    }
    let state = facts.state.as_ref().ok()?;
    Some((state.override_file().display().to_string(), Override::read(state).err()?.to_string()))
}

fn fix(facts: &Facts, input: &Input, reason: &str) -> String {
    match input {
        Input::ConfigMap(name) => {
            format!("{} edit configmap {}", fixes::kubectl(facts, SYSTEM_NAMESPACE), quoted(name))
        }
        Input::Daemon if geteuid().is_root() => "sudo systemctl restart unloop".to_owned(),
        Input::Daemon => as_root(),
        Input::File if is_denied(reason) => as_root(),
        Input::File => {
            let mut words = reason.split([' ', ':', ',', '(', ')']);
            let file = words.find(|word| word.starts_with('/')).unwrap_or("FILE");
            fixes::edit(Path::new(file), "correct it")
        }
    }
}

/// This same command, under sudo.
fn as_root() -> String {
    let arguments = std::env::args_os().skip(1);
    format!("sudo unloop {}", fixes::words(arguments.map(|it| it.display().to_string())))
}

fn is_denied(reason: &str) -> bool {
    reason.contains("Permission denied")
}
