//! A nameserver lies inside one of the cluster's own ranges.

use crate::ops::discovery::{Fact, Range};
use crate::ops::doctor::{Facts, Nameserver, Notes, Severity, fixes};
use crate::server::status::State;

/// How the cluster gets in the way of a nameserver.
enum Capture {
    /// It is cluster DNS's own address.
    Loop(Range),
    ServiceRange(Range),
    PodRange(Range),
}

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    facts.site.service_ranges()?;
    let before = notes.count();
    check_cluster_dns(facts, notes)?;
    check_daemon(facts, notes);
    if notes.count() == before && facts.site.distribution.is_some() {
        check_host(facts, notes);
    }
    Ok(())
}

fn check_cluster_dns(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let forwarding = facts.forwarding();
    if forwarding.inherits() && facts.inherited()?.is_none() {
        return Ok(());
    }
    let mut servers = facts.upstreams()?;
    // Pods cannot use a loopback stub, so check the servers behind it, which will replace it.
    if forwarding.inherits() && servers.iter().all(Nameserver::is_local) {
        servers = facts.host_servers().unwrap_or_default();
    }
    for server in &servers {
        let Some(capture) = Capture::of(facts, server) else { continue };
        let is_routed_around = forwarding.pod_override.is_some()
            && (forwarding.has_fallback() || servers.iter().any(|it| fixes::is_usable(facts, it)));
        let (severity, subject) = match facts.site.distribution {
            None => (Severity::Warning, "if this host is a node, cluster DNS inherits"),
            Some(_) if is_routed_around => (Severity::Warning, "unloop has others, but tries"),
            Some(_) if forwarding.inherits() => (capture.severity(), "cluster DNS inherits"),
            Some(_) => (capture.severity(), "cluster DNS forwards to"),
        };
        // An unloop that works needs only the cluster's queries.
        let fix =
            if forwarding.pod_override.is_none() && forwarding.inherits() && daemon_works(facts) {
                fixes::install(facts)
            } else {
                fixes::set_upstreams(facts, servers.iter().map(Nameserver::address))
            };
        notes.add(severity, format!("{subject} {}", capture.describe(server)), fix);
    }
    Ok(())
}

/// The daemon's upstreams for outside names, but for those that loop: they have their own check.
fn daemon_upstreams(facts: &Facts) -> impl Iterator<Item = (Option<Nameserver>, &str)> {
    let rows = facts.daemon().into_iter().flat_map(|status| &status.upstreams);
    rows.filter(|row| row.zone == "." && row.state != State::Looping)
        .map(|row| (Nameserver::plain(&row.address, &row.source), row.address.as_str()))
}

fn daemon_works(facts: &Facts) -> bool {
    facts.working_upstreams(".").any(|row| {
        Nameserver::plain(&row.address, "").is_none_or(|it| fixes::is_usable(facts, &it))
    })
}

fn check_daemon(facts: &Facts, notes: &mut Notes) {
    for server in daemon_upstreams(facts).filter_map(|(server, _)| server) {
        let Some(capture) = Capture::of(facts, &server) else { continue };
        let is_harmful = facts.site.distribution.is_some() && !daemon_works(facts);
        let severity = if is_harmful { capture.severity() } else { Severity::Warning };
        let fix = fixes::set_upstreams(facts, daemon_upstreams(facts).map(|(_, address)| address));
        notes.add(severity, format!("unloop forwards to {}", capture.describe(&server)), fix);
    }
}

/// Cluster DNS has a way out, but the node may still use the captured server.
fn check_host(facts: &Facts, notes: &mut Notes) {
    let Some(server) = facts.host_servers().unwrap_or_default().into_iter().next() else { return };
    let (severity, message) = match Capture::of(facts, &server) {
        None | Some(Capture::PodRange(_)) => return,
        Some(Capture::Loop(_)) => (
            Severity::Info,
            format!(
                "the node's own nameserver {server} is cluster DNS's address, so image pulls work \
                 only while cluster DNS does"
            ),
        ),
        Some(capture) => {
            (Severity::Warning, format!("the node itself asks {}", capture.describe(&server)))
        }
    };
    notes.add(severity, message, fixes::install_with(facts, " --take-over"));
}

impl Capture {
    fn of(facts: &Facts, server: &Nameserver) -> Option<Self> {
        let (site, ip) = (&facts.site, server.ip());
        if !facts.is_in_cluster(ip) {
            return None;
        }
        let holding =
            |ranges: Fact<Vec<Range>>| ranges.ok()?.into_iter().find(|it| it.net.contains(&ip));
        let Some(range) = holding(site.service_ranges()) else {
            return holding(site.pod_ranges()).map(Self::PodRange);
        };
        if site.dns_addresses().is_ok_and(|addresses| addresses.contains(&ip)) {
            return Some(Self::Loop(range));
        }
        // A resolver that runs in the cluster is meant to be reached there.
        let holder = site.cluster().and_then(|cluster| cluster.holder(ip)).ok().flatten();
        holder.is_none_or(|service| !service.serves_dns()).then_some(Self::ServiceRange(range))
    }

    fn severity(&self) -> Severity {
        match self {
            Self::Loop(_) | Self::ServiceRange(_) => Severity::Error,
            // It may work until a node is given that part of the range.
            Self::PodRange(_) => Severity::Warning,
        }
    }

    fn describe(&self, server: &Nameserver) -> String {
        let (kind, range, consequence) = match self {
            Self::Loop(range) => (
                "service",
                range,
                "that is cluster DNS's own address, so its queries loop back to it",
            ),
            Self::ServiceRange(range) => (
                "service",
                range,
                "the cluster captures queries to it, and they are dropped or loop back",
            ),
            Self::PodRange(range) => (
                "pod",
                range,
                "queries to it may go to a pod, or its replies may not find their way back",
            ),
        };
        format!(
            "the nameserver {server}, which lies in this cluster's own {kind} range {range}: \
             {consequence}"
        )
    }
}
