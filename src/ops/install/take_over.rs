//! `--take-over`: unloop becomes the host's own resolver, and stays so when a lease is renewed.

use std::path::Path;

use super::manifest::Manifest;
use super::original_resolv_conf::{ManagedBy, OriginalResolvConf};
use super::plan::{Change, Plan, Step};
use super::service::systemctl;
use super::{FileKind, FileState, HEADER, PlanBuilder, containers, paths, resolved};
use crate::dns::wire::Name;
use crate::ops::host::ETC_RESOLV_CONF;

const NETWORK_MANAGER_DIR: &str = "/etc/NetworkManager";
const NETWORK_MANAGER_DROP_IN: &str = "/etc/NetworkManager/conf.d/zz-unloop.conf";
const DHCLIENT_HOOKS: &str = "/etc/dhcp/dhclient-enter-hooks.d";
/// The hook writes the lease's servers here. It is in /etc because a lease survives a reboot.
const DHCLIENT_RESOLV_CONF: &str = "/etc/unloop/dhclient-resolv.conf";
/// Programs that write /etc/resolv.conf in place and take no drop-in, with the line that stops it.
const OTHER_WRITERS: [(&str, &str); 2] =
    [("/etc/dhcpcd.conf", "nohook resolv.conf"), ("/etc/resolvconf.conf", "resolvconf=NO")];

/// Replaces dhclient-script's function of the same name.
const DHCLIENT_HOOK: &str = r#"make_resolv_conf() {
    [ -n "$new_domain_name_servers" ] || return 0
    for server in $new_domain_name_servers; do
        echo "nameserver $server"
    done > @file@.new
    chmod 644 @file@.new && mv @file@.new @file@
}
"#;

/// Plans the take-over's files. If it hooks dhclient, it returns the file that the hook writes.
pub(super) fn put(
    builder: &mut PlanBuilder,
    host: &OriginalResolvConf,
) -> anyhow::Result<Option<&'static str>> {
    let ip = builder.manifest.listener.ip;
    containers::check_take_over(builder)?;
    let mut lease_file = None;
    // NetworkManager would overwrite resolv.conf once it is a plain file, whoever manages it now.
    if host.managed_by == ManagedBy::NetworkManager || builder.root.exists(NETWORK_MANAGER_DIR) {
        let text = format!("{HEADER}[main]\nrc-manager=unmanaged\n");
        builder.put(FileKind::ResolverDropIn, NETWORK_MANAGER_DROP_IN, FileState::text(text))?;
    }
    if host.managed_by == ManagedBy::Unknown {
        if builder.root.exists(DHCLIENT_HOOKS) {
            let text = HEADER.to_owned() + &DHCLIENT_HOOK.replace("@file@", DHCLIENT_RESOLV_CONF);
            let hook = Path::new(DHCLIENT_HOOKS).join("zz-unloop");
            builder.put(FileKind::ResolverDropIn, hook, FileState::text(text))?;
            if !builder.root.exists(DHCLIENT_RESOLV_CONF) {
                builder.put(FileKind::LeaseFile, DHCLIENT_RESOLV_CONF, FileState::text(""))?;
            }
            lease_file = Some(DHCLIENT_RESOLV_CONF);
        }
        for (file, line) in OTHER_WRITERS {
            if builder.root.read_text(file)?.is_some_and(|text| !text.lines().any(|l| l == line)) {
                builder.warn(format!(
                    "a new lease may take {ETC_RESOLV_CONF} back; to stop it, add `{line}` to {file}"
                ));
            }
        }
    }
    builder.put(FileKind::HostResolvConf, ETC_RESOLV_CONF, host.redirected_to(ip))?;
    Ok(lease_file)
}

/// On a live host, plans waiting for an answer from an upstream, before any client is switched.
pub(super) fn await_answer(
    builder: &mut PlanBuilder,
    host: &OriginalResolvConf,
    is_switched: bool,
) {
    let Manifest { options, kubelet_unit, listener, .. } = &builder.manifest;
    // Without --upstream, pods keep the upstreams that they had, and an override can follow.
    let has_clients = options.take_over || kubelet_unit.is_some() && !options.upstreams.is_empty();
    // Where clients are switched already, a new Corefile must be tested too.
    let is_new = is_switched || builder.plan.writes(Path::new(paths::COREFILE));
    if builder.plan.dest.is_live && has_clients && is_new {
        // Ask for the search domains too: an upstream without Internet access still answers those.
        let local = host.conf.search.iter().filter_map(|domain| domain.parse().ok());
        let zones = [Name::root()].into_iter().chain(local).collect();
        builder.plan.steps.push(Step::AwaitAnswer(listener.ip, zones));
    }
}

/// Plans `changes`, for install or uninstall, and reloads the programs whose drop-ins change.
pub(super) fn switch(plan: &mut Plan, changes: Vec<Change>) {
    let readers = [
        (containers::UNIT_DIR, "daemon-reload"),
        (resolved::DROP_IN, "try-restart systemd-resolved"),
        (NETWORK_MANAGER_DROP_IN, "try-reload-or-restart NetworkManager"),
    ];
    let is_changed = |path: &str| changes.iter().any(|change| change.path.starts_with(path));
    let stale = readers.into_iter().filter(|(path, _)| plan.dest.is_live && is_changed(path));
    let reloads: Vec<_> = stale.map(|(_, words)| systemctl(words)).collect();
    plan.steps.extend(reloads.iter().cloned().map(Step::OnUndo));
    plan.write_all(changes);
    plan.steps.extend(reloads.into_iter().map(Step::Try));
}
