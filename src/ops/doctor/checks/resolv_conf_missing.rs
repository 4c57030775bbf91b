//! The kubelet is told to use a resolv.conf that does not exist.

use std::path::Path;

use crate::ops::discovery::{Fact, Unavailable};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};
use crate::ops::host::{Inherited, Origin};
use crate::ops::install::paths::KUBELET_RESOLV_CONF;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let (root, node) = (&facts.site.root, facts.site.node()?);
    let Inherited::File(file) = node.inherited(root)? else { return Ok(()) };
    if file.value.as_os_str().is_empty() {
        let message = format!(
            "the kubelet's resolv-conf is empty ({}), so CoreDNS inherits no nameserver",
            file.origin
        );
        let fix = fixes::change_setting(node, &file.origin, &fixes::use_real_nameservers(facts));
        if facts.forwarding().inherits() {
            notes.add(
                Severity::Error,
                message,
                fixes::then(&fix, &fixes::recreate_dns_pods(facts)),
            );
        }
        return Ok(());
    }
    if root.exists(&file.value) {
        return Ok(());
    }
    if !root.is_live() && root.canonical(&file.value).is_ok_and(|real| real.starts_with("/run")) {
        return Err(Unavailable::new(format!("{} is made at boot", file.value.display())));
    }
    let mut message = format!(
        "the kubelet's resolv-conf is {} ({}), which does not exist, so no pod can start here",
        file.value.display(),
        file.origin
    );
    let fix = if file.value == Path::new(KUBELET_RESOLV_CONF) {
        message += ". Joining a cluster can copy that setting from a node that has unloop";
        fixes::install(facts)
    } else if file.origin == Origin::Default {
        fixes::set_upstreams(facts, [""; 0])
    } else {
        fixes::change_setting(node, &file.origin, &fixes::use_real_nameservers(facts))
    };
    notes.add(Severity::Error, message, fix);
    Ok(())
}
