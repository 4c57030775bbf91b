//! Pods inherit a loopback nameserver, which in a pod is the pod itself.

use crate::ops::discovery::{Fact, listed};
use crate::ops::doctor::{ClusterCorefile, Facts, Notes, Severity, fixes};
use crate::ops::host::Distribution::{K3s, Kubeadm, MicroK8s, Rke2};
use crate::ops::host::{Origin, RESOLVED_RESOLV_CONF};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let Some(file) = facts.inherited()? else { return Ok(()) };
    let stubs: Vec<_> = file.kept().iter().filter(|server| server.is_local()).collect();
    if stubs.is_empty() {
        return Ok(());
    }
    let stubs = listed(stubs);
    let change = fixes::use_real_nameservers(facts);

    let Ok(node) = facts.site.node() else {
        let message =
            format!("a kubelet on this host could not give pods the loopback stub {stubs}");
        notes.add(Severity::Info, message, format!("kubelet --resolv-conf={RESOLVED_RESOLV_CONF}"));
        return Ok(());
    };
    let origin = node.resolv_conf().map_or(&Origin::Default, |setting| &setting.origin);
    let corefile = facts.site.cluster().and_then(ClusterCorefile::read);
    let is_used_by_coredns = match (&corefile, node.distribution) {
        (Ok(_), _) => facts.forwarding().inherits() && !facts.forwarding().has_fallback(),
        // If the default file names a stub, MicroK8s writes real servers into the Corefile.
        (Err(_), MicroK8s) => *origin != Origin::Default,
        (Err(_), K3s | Rke2 | Kubeadm) => true,
    };
    let (severity, consequence) = if is_used_by_coredns {
        (Severity::Error, "so CoreDNS forwards to itself, and exits when it detects the loop")
    } else {
        (Severity::Warning, "so pods with `dnsPolicy: Default` resolve nothing")
    };
    let message = format!(
        "pods inherit {} ({origin}), which names the loopback stub {stubs}. In a pod that address \
         is the pod, {consequence}",
        file.path.display()
    );
    let is_replaced_by_install = match node.distribution {
        MicroK8s => true,
        Kubeadm => !matches!(origin, Origin::Flag(_)),
        K3s | Rke2 => *origin == Origin::Default,
    };
    let fix = if is_replaced_by_install {
        fixes::install(facts)
    } else {
        fixes::then(&fixes::change_setting(node, origin, &change), &fixes::recreate_dns_pods(facts))
    };
    notes.add(severity, message, fix);
    Ok(())
}
