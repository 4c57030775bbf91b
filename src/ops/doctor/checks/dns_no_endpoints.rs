//! Nothing answers at the cluster DNS address.

use crate::ops::discovery::objects::{Endpoint, Metadata, SYSTEM_NAMESPACE, Service};
use crate::ops::discovery::{Cluster, Fact, Unavailable, listed, quoted};
use crate::ops::doctor::{Facts, Notes, Severity, fixes};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let cluster = facts.site.cluster()?;
    let addresses = facts.site.dns_addresses()?;
    let mut holders = Vec::new();
    for &address in &addresses {
        holders.extend(cluster.holder(address)?);
    }
    for &holder in &holders {
        if cluster.is_dns_service(holder)? {
            if let Some((message, fix)) = lack_of_endpoints(cluster, holder)? {
                notes.add(Severity::Error, format!("the DNS {message}"), fix);
            } else if !holder.serves_dns() {
                let Metadata { namespace, name, .. } = &holder.metadata;
                let edit = format!("{} edit service {}", cluster.kubectl(namespace), quoted(name));
                let message = format!("the DNS Service {} lacks UDP port 53", holder.metadata);
                notes.add(Severity::Error, message, edit + &fixes::comment("add that port"));
            }
            return Ok(());
        }
    }
    if !holders.is_empty() {
        return Err(Unavailable::new("another Service holds the DNS Service's address"));
    }

    let absent = format!("no Service has the cluster DNS address {}", listed(addresses));
    if let Some(service) = cluster.named_dns_service()? {
        let actual = listed(service.addresses());
        let fix = fixes::set_cluster_dns(facts, &service.addresses())?;
        notes.add(Severity::Error, format!("{absent}: {} is at {actual}", service.metadata), fix);
    } else {
        notes.add(
            Severity::Error,
            format!("{absent}, so pods resolve nothing"),
            deploy(facts, cluster),
        );
    }
    Ok(())
}

/// If no endpoint of a Service is ready: what its pods are doing, and the command to look further.
pub(super) fn lack_of_endpoints(
    cluster: &Cluster,
    service: &Service,
) -> Fact<Option<(String, String)>> {
    if cluster.endpoints(service)?.iter().any(Endpoint::is_ready) {
        return Ok(None);
    }
    let Service { metadata, .. } = service;
    let (kubectl, selector) = (cluster.kubectl(&metadata.namespace), service.selector());
    let edit = format!("{kubectl} edit service {}", quoted(&metadata.name));
    let describe = format!("{kubectl} describe pods -l {}", quoted(&selector));
    let pods = (!selector.is_empty()).then(|| cluster.pods(&metadata.namespace, &selector));
    let (cause, fix) = match pods {
        None => (": it has no selector".to_owned(), edit),
        Some(Err(_)) => (String::new(), describe),
        Some(Ok(pods)) if pods.is_empty() => {
            let idle = cluster.idle_deployments(&metadata.namespace, &selector);
            match idle.unwrap_or_default().first() {
                Some(name) => (
                    format!(": Deployment {name} is scaled to zero"),
                    format!("{kubectl} scale deployment {} --replicas=1", quoted(name)),
                ),
                None => (
                    format!(": no pod matches its selector {selector}"),
                    format!("{kubectl} get deployments,daemonsets,pods --show-labels"),
                ),
            }
        }
        Some(Ok(pods)) => {
            let states =
                pods.iter().take(3).map(|it| format!("{} is {}", it.metadata.name, it.state()));
            let crashes = pods.iter().any(|pod| pod.state() == "CrashLoopBackOff");
            let logs = format!("{kubectl} logs --previous -l {}", quoted(&selector));
            (format!(": pod {}", listed(states)), if crashes { logs } else { describe })
        }
    };
    Ok(Some((format!("Service {metadata} has no ready endpoint{cause}"), fix)))
}

/// The command that makes the distribution create its DNS Service.
fn deploy(facts: &Facts, cluster: &Cluster) -> String {
    let Ok(node) = facts.site.node() else {
        return format!("{} get services,events", cluster.kubectl(SYSTEM_NAMESPACE));
    };
    match fixes::create_dns_service(node, cluster) {
        Some(create) => create,
        None if node.deploys_coredns() => fixes::restart(node),
        None => fixes::edit(&node.config_file, "take CoreDNS out of `disable`"),
    }
}
