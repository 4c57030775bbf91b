//! Why `--name` does not resolve.

mod cluster_name;
mod in_cluster;

use crate::dns::wire::Name;
use crate::ops::discovery::{Fact, Unavailable};
use crate::ops::doctor::queries::{Outcome, evidence};
use crate::ops::doctor::{Facts, Nameserver, Notes, Severity, fixes};
use crate::ops::install::paths::COREFILE;
use crate::upstream::sources::override_file::Override;
use cluster_name::NameKind;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let name = facts.name()?;
    let domain = facts.site.cluster_domain();
    let is_namespace = |label: &str| {
        let namespaces = facts.site.cluster().and_then(|cluster| cluster.namespaces());
        namespaces.is_ok_and(|all| all.iter().any(|namespace| namespace == label))
    };
    let meant = match NameKind::of(name, &domain, is_namespace) {
        NameKind::Outside => return outside_name(facts, name, notes),
        NameKind::Short(meant) => meant,
        NameKind::Misspelt(meant) => {
            let full = meant.in_domain(&domain);
            let message = format!("{name} is not a Service's name in this cluster: try {full}");
            notes.add(Severity::Error, message, in_cluster::ask_again(facts, &full));
            meant
        }
        NameKind::Full(meant) => {
            let outcome = check_host_resolver(facts, &domain, notes);
            notes.if_known(outcome);
            meant
        }
    };
    in_cluster::check(facts, &meant, &domain, notes)
}

fn outside_name(facts: &Facts, name: &Name, notes: &mut Notes) -> Fact<()> {
    let (dns_client, servers) = (facts.dns_client()?, facts.outside_resolvers()?);
    let outcomes = dns_client.resolve(servers.iter().map(|server| (server, name)));
    if !outcomes.iter().any(Outcome::is_reply) {
        return Err(Unavailable::new(format!("no nameserver answered for {name}")));
    }
    if outcomes.iter().any(Outcome::has_address) {
        return Ok(());
    }
    // A later upstream of unloop, or a server of the host's that pods do not get, may know it.
    let rows = facts.daemon().into_iter().flat_map(|status| &status.upstreams);
    let mut others =
        Vec::from_iter(rows.filter_map(|it| Nameserver::plain(&it.address, &it.source)));
    others.extend(facts.host_servers().unwrap_or_default());
    others.retain(|it| {
        fixes::is_usable(facts, it) && servers.iter().all(|asked| asked.endpoint != it.endpoint)
    });
    let answers = dns_client.resolve(others.iter().map(|server| (server, name)));
    let knowing = others.iter().zip(answers).find(|(_, it)| it.has_address()).map(|(it, _)| it);
    let said = evidence(&servers, &outcomes);
    let message = match knowing {
        Some(server) => format!("{server} knows {name}, but is not asked for it: {said}"),
        None => format!("no nameserver knows {name}: {said}"),
    };
    let zone = name.as_ref().parent().filter(|zone| !zone.is_root()).unwrap_or(name.as_ref());
    let fix = fixes::set_zone(facts, &zone.to_string(), knowing.map(Nameserver::address));
    notes.add(Severity::Warning, message, fix);
    Ok(())
}

/// Whether programs on the host itself, such as the one that pulls images, can resolve Services.
fn check_host_resolver(facts: &Facts, domain: &str, notes: &mut Notes) -> Fact<()> {
    let file = facts.host_resolv_conf()?;
    let Some(first) = file.kept().first() else {
        return Err(Unavailable::new(format!("{} names no nameserver", file.path.display())));
    };
    let dns_addresses = facts.site.dns_addresses().unwrap_or_default();
    if dns_addresses.contains(&first.ip()) {
        return Ok(());
    }
    let detail = match facts.dns_client() {
        Ok(dns_client) => {
            // `--name` may not exist, so also ask for the API server's Service, which always does.
            let control = format!("kubernetes.default.svc.{domain}");
            let control: Name = control.parse().map_err(Unavailable::new)?;
            let outcomes = dns_client.resolve([(first, &control), (first, facts.name()?)]);
            if outcomes.iter().any(Outcome::has_address) {
                return Ok(());
            }
            format!("for {control}, {}", evidence(&file.kept()[..1], &outcomes))
        }
        Err(_) if facts.is_unloop(first.ip()) && unloop_has_zone(facts, domain) => return Ok(()),
        // Only a query can tell what a local stub does.
        Err(offline) if first.is_local() && !facts.is_unloop(first.ip()) => return Err(offline),
        Err(_) => format!("it asks {first}"),
    };
    let message = format!(
        "this host does not send {domain} to cluster DNS: {detail}. Pods are not affected, but \
         image pulls and other programs on the node cannot resolve Services"
    );
    let zone = fixes::set_daemon_zone(facts, domain, &dns_addresses);
    let fix = match facts.site.distribution {
        _ if facts.is_unloop(first.ip()) => zone,
        Some(_) => fixes::install_with(facts, " --take-over"),
        None => fixes::then(&fixes::install(facts), &zone),
    };
    notes.add(Severity::Warning, message, fix);
    Ok(())
}

/// Whether the installed Corefile or the override has a zone for the cluster domain.
fn unloop_has_zone(facts: &Facts, domain: &str) -> bool {
    let Ok(zone) = domain.parse::<Name>() else { return false };
    let text = facts.site.root.read_text(COREFILE).ok().flatten().unwrap_or_default();
    let words =
        text.lines().flat_map(|line| line.split('#').next()).flat_map(str::split_whitespace);
    let mut zones = words.filter_map(|word| word.split(':').next()?.parse::<Name>().ok());
    let current = facts.state.as_ref().ok().and_then(|state| Override::read(state).ok());
    zones.any(|named| named == zone) || current.is_some_and(|it| it.zones.contains_key(&zone))
}
