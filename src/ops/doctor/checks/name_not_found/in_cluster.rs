//! Checks that the Service behind a name exists and has ready endpoints.

use super::cluster_name::ClusterName;
use crate::ops::discovery::objects::Service;
use crate::ops::discovery::{Cluster, Fact, listed, quoted};
use crate::ops::doctor::checks::dns_no_endpoints::lack_of_endpoints;
use crate::ops::doctor::{Facts, Notes, Severity};

/// Objects often mistaken for having DNS names: their API path, plural and kind.
const WORKLOADS: [(&str, &str, &str); 2] =
    [("/apis/apps/v1", "deployments", "Deployment"), ("/api/v1", "pods", "pod")];

pub(super) fn check(
    facts: &Facts,
    name: &ClusterName,
    domain: &str,
    notes: &mut Notes,
) -> Fact<()> {
    let cluster = facts.site.cluster()?;
    let found = cluster.services()?.iter().find(|Service { metadata, .. }| {
        metadata.name == name.service && metadata.namespace == name.namespace
    });
    let problem = match found {
        None => Some(missing_service(facts, cluster, name, domain)?),
        Some(alias) if alias.spec.external_name.is_some() => None,
        Some(service) => match lack_of_endpoints(cluster, service)? {
            Some((message, fix)) if service.addresses().is_empty() => {
                Some((format!("the headless {message}"), fix))
            }
            Some((message, fix)) => Some((format!("the name resolves, but {message}"), fix)),
            None => missing_endpoint(cluster, service, &name.prefix)?,
        },
    };
    if let Some((message, fix)) = problem {
        notes.add(Severity::Error, format!("{}: {message}", name.in_domain(domain)), fix);
    }
    Ok(())
}

pub(super) fn ask_again(facts: &Facts, name: &str) -> String {
    let doctor = facts.site.cluster().map(|cluster| cluster.kubeconfig.command("unloop doctor"));
    format!("{} --name {}", doctor.as_deref().unwrap_or("unloop doctor"), quoted(name))
}

fn missing_service(
    facts: &Facts,
    cluster: &Cluster,
    name: &ClusterName,
    domain: &str,
) -> Fact<(String, String)> {
    let ClusterName { service, namespace, .. } = name;
    let kubectl = cluster.kubectl(namespace);
    let namespaces = cluster.namespaces()?;
    let (mut message, mut fix);
    if namespaces.contains(namespace) {
        message = format!("namespace {namespace} has no Service {service}");
        fix = format!("{kubectl} get services");
        for (api, plural, kind) in WORKLOADS {
            if cluster.has(api, namespace, plural, service).unwrap_or(false) {
                message += &format!(". A {kind} has that name, but only Services get DNS names");
                let expose =
                    format!("{kubectl} expose {} {}", kind.to_lowercase(), quoted(service));
                return Ok((message, format!("{expose} --port PORT")));
            }
        }
    } else {
        message = format!("there is no namespace {namespace}");
        fix = format!("{} get namespaces", cluster.kubeconfig.kubectl());
        let similar =
            nearest(namespaces.iter().filter_map(|it| Some((distance(namespace, it)?, it))));
        if !similar.is_empty() {
            message += &format!(" (nearest: {})", listed(similar));
        }
    }
    let similar = nearest(cluster.services()?.iter().filter_map(|Service { metadata, .. }| {
        let apart = distance(service, &metadata.name)?;
        // In an unrelated namespace, suggest only an exact match, and rank it last.
        let away = distance(namespace, &metadata.namespace).or((apart == 0).then_some(9))?;
        let (service, namespace) = (metadata.name.clone(), metadata.namespace.clone());
        let other = ClusterName { service, namespace, ..name.clone() };
        Some((apart + away, other.in_domain(domain)))
    }));
    if let Some(best) = similar.first() {
        fix = ask_again(facts, best);
        message += &format!(". Did you mean {}?", similar.join(" or "));
    }
    Ok((message, fix))
}

/// For a name such as `db-0.db`: whether a ready endpoint is called `db-0`.
fn missing_endpoint(
    cluster: &Cluster,
    service: &Service,
    prefix: &[String],
) -> Fact<Option<(String, String)>> {
    let [label] = prefix else { return Ok(None) };
    let endpoints = cluster.endpoints(service)?;
    let ready = endpoints.iter().filter(|endpoint| endpoint.is_ready());
    let labels: Vec<_> = ready.filter_map(|endpoint| endpoint.label()).collect();
    if labels.contains(label) {
        return Ok(None);
    }
    let Service { metadata, .. } = service;
    let examples = listed(labels.iter().take(3));
    let message = format!("Service {metadata} has no ready endpoint {label}, but has {examples}");
    let selector = quoted(format!("kubernetes.io/service-name={}", metadata.name));
    let kubectl = cluster.kubectl(&metadata.namespace);
    Ok(Some((message, format!("{kubectl} describe endpointslices -l {selector}"))))
}

/// The edit distance between two names, if `typed` could be a mistake for `real`.
fn distance(typed: &str, real: &str) -> Option<usize> {
    let edits = strsim::damerau_levenshtein(typed, real);
    let is_part = |part: &str, whole: &str| whole.split('-').any(|word| word == part);
    (edits <= real.len().div_ceil(3) || is_part(typed, real) || is_part(real, typed))
        .then_some(edits)
}

/// The three candidates with the least distance.
fn nearest<T: Ord>(candidates: impl Iterator<Item = (usize, T)>) -> Vec<T> {
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort();
    candidates.into_iter().take(3).map(|(_, candidate)| candidate).collect()
}
