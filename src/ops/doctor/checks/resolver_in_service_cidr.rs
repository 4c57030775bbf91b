//! Cluster DNS forwards to an address inside the cluster's own service range.

use crate::ops::discovery::Fact;
use crate::ops::doctor::{Facts, Nameserver, Notes, ResolvFile, Severity, fixes};
use crate::ops::host::RESOLVED_RESOLV_CONF;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let site = &facts.site;
    let ranges = site.service_ranges()?;
    let Some(mut file) = facts.inherited()? else { return Ok(()) };
    // Pods cannot use a loopback stub, so check the servers behind it, which will replace it.
    if file.kept().iter().all(Nameserver::is_local) {
        file = ResolvFile::read(&site.root, RESOLVED_RESOLV_CONF.as_ref()).unwrap_or(file);
    }
    let range_of = |server: &Nameserver| ranges.iter().find(|it| it.net.contains(&server.ip()));
    let dns_addresses = site.dns_addresses().unwrap_or_default();
    for server in file.kept() {
        let Some(range) = range_of(server) else { continue };
        let consequence = if dns_addresses.contains(&server.ip()) {
            "that is cluster DNS's own address, so its queries loop back to it"
        } else {
            "the cluster captures queries to it, and they are dropped or loop back"
        };
        let (severity, subject) = match site.distribution {
            Some(_) => (Severity::Error, "cluster DNS inherits"),
            None => (Severity::Warning, "if this host is a node, cluster DNS inherits"),
        };
        let message = format!(
            "{subject} the nameserver {server}, which lies in this cluster's own service range \
             {range}: {consequence}"
        );
        let others = file.nameservers.iter().filter(|it| !it.is_local());
        notes.add(severity, message, fixes::use_servers(facts, &file.path, others));
    }
    Ok(())
}
