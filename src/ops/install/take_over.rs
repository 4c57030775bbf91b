//! `--take-over`: unloop becomes the host's own resolver, and stays so when a lease is renewed.

use std::path::Path;

use super::manifest::Stage;
use super::original_resolv_conf::{ManagedBy, OriginalResolvConf};
use super::plan::{Change, Plan, Step};
use super::service::systemctl;
use super::{FileKind, FileState, HEADER, PlanBuilder, paths};
use crate::dns::wire::Name;
use crate::ops::host::ETC_RESOLV_CONF;

const RESOLVED_DROP_IN: &str = "/etc/systemd/resolved.conf.d/zz-unloop.conf";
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
    let mut lease_file = None;
    if host.managed_by == ManagedBy::Resolved {
        // For the programs that ask resolved directly. `~.` routes every name to this server.
        let text = format!("{HEADER}[Resolve]\nDNS={ip}\nDomains=~.\n");
        builder.put(FileKind::ResolverDropIn, RESOLVED_DROP_IN, FileState::text(text))?;
    }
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
    if ip.is_loopback() {
        builder.note(
            "Containers cannot reach a loopback resolver. Before adding k3s or RKE2, run `unloop \
             install k3s` or `rke2`; for another runtime, add `--listen 169.254.53.53`.",
        );
    }
    Ok(lease_file)
}

/// Plans the switch, which on a live host waits for an answer from an upstream.
pub(super) fn start(builder: &mut PlanBuilder, host: &OriginalResolvConf) {
    let changes = builder.take_changes(Stage::Host);
    // On a host that is already taken over, a new Corefile must be tested too.
    let has_new_corefile = builder.plan.writes(Path::new(paths::COREFILE));
    if builder.plan.dest.is_live
        && builder.manifest.options.take_over
        && (has_new_corefile || !changes.is_empty())
    {
        // Ask for the search domains too: an upstream without Internet access still answers those.
        let local = host.conf.search.iter().filter_map(|domain| domain.parse().ok());
        let zones = [Name::root()].into_iter().chain(local).collect();
        builder.plan.steps.push(Step::AwaitAnswer(builder.manifest.listener.ip, zones));
    }
    switch(&mut builder.plan, changes);
}

/// Plans `changes`, for install or uninstall, and reloads the programs whose drop-ins change.
pub(super) fn switch(plan: &mut Plan, changes: Vec<Change>) {
    let readers = [
        (RESOLVED_DROP_IN, "try-restart systemd-resolved"),
        (NETWORK_MANAGER_DROP_IN, "try-reload-or-restart NetworkManager"),
    ];
    let is_changed = |path: &str| changes.iter().any(|change| change.path == Path::new(path));
    let stale = readers.into_iter().filter(|(path, _)| plan.dest.is_live && is_changed(path));
    let reloads: Vec<_> = stale.map(|(_, words)| systemctl(words)).collect();
    plan.steps.extend(reloads.iter().cloned().map(Step::OnUndo));
    plan.write_all(changes);
    plan.steps.extend(reloads.into_iter().map(Step::Try));
}
