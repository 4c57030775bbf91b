//! `--take-over`: unloop becomes the host's own resolver, and stays so when a lease is renewed.

use std::path::Path;

use anyhow::ensure;

use super::address::is_link_local;
use super::draft::Draft;
use super::entry::Entry;
use super::former::{Former, Keeper};
use super::plan::{Change, Plan, Step};
use super::record::{Part, Stage};
use super::systemd::systemctl;
use super::{HEADER, Site, paths};
use crate::dns::wire::Name;
use crate::ops::host::{ETC_RESOLV_CONF, Node};

const RESOLVED_DROP_IN: &str = "/etc/systemd/resolved.conf.d/zz-unloop.conf";
const NETWORK_MANAGER_DIR: &str = "/etc/NetworkManager";
const NETWORK_MANAGER_DROP_IN: &str = "/etc/NetworkManager/conf.d/zz-unloop.conf";
const DHCLIENT_HOOKS: &str = "/etc/dhcp/dhclient-enter-hooks.d";
/// Where the hook has dhclient list its lease's servers. Like the lease, it outlasts a boot.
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

/// Refuses to leave a cluster that is not being wired with a resolv.conf that it would reject.
pub(super) fn check_bystander(draft: &mut Draft<'_>, node: &Node) -> anyhow::Result<()> {
    let (name, ip) = (node.distribution, draft.record.listener.ip);
    ensure!(
        !(name.is_rancher() && node.resolv_conf().is_none() && is_link_local(ip)),
        "with {ip} in {ETC_RESOLV_CONF}, {name} would send its pods to 8.8.8.8: \
         use `unloop install {} --take-over`",
        name.id()
    );
    if let Some(other) = node.resolv_conf().filter(|s| s.value != Path::new(ETC_RESOLV_CONF)) {
        draft.warn(format!(
            "the kubelet uses {} ({}); CoreDNS will ask only unloop if that is {ETC_RESOLV_CONF}",
            other.value.display(),
            other.origin
        ));
    }
    Ok(())
}

/// Gives the file in which the host's DHCP client will list its servers from now on, if it is new.
pub(super) fn put(draft: &mut Draft<'_>, host: &Former) -> anyhow::Result<Option<&'static str>> {
    let ip = draft.record.listener.ip;
    let mut lease_file = None;
    if host.keeper == Keeper::Resolved {
        // For the programs that ask resolved directly. `~.` draws every name to this server.
        let text = format!("{HEADER}[Resolve]\nDNS={ip}\nDomains=~.\n");
        draft.put(Part::ResolverDropIn, RESOLVED_DROP_IN, Entry::text(text))?;
    }
    // Whatever keeps the file now, NetworkManager would claim it once it is a plain file.
    if host.keeper == Keeper::NetworkManager || draft.root.exists(NETWORK_MANAGER_DIR) {
        let text = format!("{HEADER}[main]\nrc-manager=unmanaged\n");
        draft.put(Part::ResolverDropIn, NETWORK_MANAGER_DROP_IN, Entry::text(text))?;
    }
    if host.keeper == Keeper::Unknown {
        if draft.root.exists(DHCLIENT_HOOKS) {
            let text = HEADER.to_owned() + &DHCLIENT_HOOK.replace("@file@", DHCLIENT_RESOLV_CONF);
            let hook = Path::new(DHCLIENT_HOOKS).join("zz-unloop");
            draft.put(Part::ResolverDropIn, hook, Entry::text(text))?;
            if !draft.root.exists(DHCLIENT_RESOLV_CONF) {
                draft.put(Part::LeaseFile, DHCLIENT_RESOLV_CONF, Entry::text(""))?;
            }
            lease_file = Some(DHCLIENT_RESOLV_CONF);
        }
        for (file, line) in OTHER_WRITERS {
            if draft.root.read_text(file)?.is_some_and(|text| !text.lines().any(|l| l == line)) {
                draft.warn(format!(
                    "a new lease may take {ETC_RESOLV_CONF} back; to stop it, add `{line}` to {file}"
                ));
            }
        }
    }
    draft.put(Part::HostResolvConf, ETC_RESOLV_CONF, host.redirected_to(ip))?;
    if ip.is_loopback() {
        draft.note(
            "Containers cannot reach a loopback resolver. Before adding k3s or RKE2, run `unloop \
             install k3s` or `rke2`; for another runtime, add `--listen 169.254.53.53`.",
        );
    }
    Ok(lease_file)
}

/// Plans the switch, which on a live host waits for an answer from an upstream.
pub(super) fn start(draft: &mut Draft<'_>, host: &Former) {
    let changes = draft.take_changes(Stage::Host);
    // A host that is taken over already must not be moved to upstreams that fail, either.
    let is_new = draft.plan.writes(Path::new(paths::COREFILE));
    if draft.site.is_live && draft.record.options.take_over && (is_new || !changes.is_empty()) {
        // A server with no way out to the Internet still knows its own domain.
        let local = host.search().iter().filter_map(|domain| domain.parse().ok());
        let zones = [Name::root()].into_iter().chain(local).collect();
        draft.plan.steps.push(Step::AwaitAnswer(draft.record.listener.ip, zones));
    }
    switch(&mut draft.plan, draft.site, changes);
}

/// Plans `changes` in either direction, and then tells the programs whose drop-ins changed.
pub(super) fn switch(plan: &mut Plan, site: &Site, changes: Vec<Change>) {
    let readers = [
        (RESOLVED_DROP_IN, "try-restart systemd-resolved"),
        (NETWORK_MANAGER_DROP_IN, "try-reload-or-restart NetworkManager"),
    ];
    let is_changed = |path: &str| changes.iter().any(|change| change.path == Path::new(path));
    let stale = readers.into_iter().filter(|(path, _)| site.is_live && is_changed(path));
    let reloads: Vec<_> = stale.map(|(_, words)| systemctl(words)).collect();
    plan.steps.extend(reloads.iter().cloned().map(Step::OnUndo));
    plan.write_all(changes);
    plan.steps.extend(reloads.into_iter().map(Step::Try));
}
