//! Cluster DNS is reached, but does not give a pod its answers, whatever the cause.

use crate::dns::wire::Name;
use crate::ops::discovery::objects::{DNS_LABEL, SYSTEM_NAMESPACE};
use crate::ops::discovery::{Fact, Unavailable};
use crate::ops::doctor::queries::made_up_name;
use crate::ops::doctor::{Facts, Notes, Outcome, Severity, fixes};
use crate::server::status::State;

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    facts.site.node()?;
    let clients = facts.pod_clients(|pod| !pod.is_cluster_dns())?;
    let (servers, inside) = (facts.cluster_dns()?, api_server_name(facts)?);
    let server = &servers[0];
    let reached = clients.iter().find_map(|(pod, client)| {
        Some((pod, client, client.resolve([(server, &inside)]).pop().filter(Outcome::is_reply)?))
    });
    let (pod, client, outcome) =
        reached.ok_or_else(|| Unavailable::new(format!("no pod reaches {server}")))?;
    if !outcome.has_address() {
        let message = format!(
            "for {inside}, cluster DNS at {server} {outcome} to pod {pod}: it cannot reach the API \
             server, or serves another domain than the kubelet's"
        );
        let (kubectl, (key, value)) = (fixes::kubectl(facts, SYSTEM_NAMESPACE), DNS_LABEL);
        notes.add(Severity::Error, message, format!("{kubectl} logs -l {key}={value}"));
    }

    // No cache holds the first name. A DNS firewall may drop it, but not those known to work.
    let rows = facts.daemon().into_iter().flat_map(|status| &status.upstreams);
    let known = rows.filter(|row| row.zone == "." && row.state == State::Healthy);
    let known = known.filter_map(|row| row.answered_name.as_ref()?.parse().ok());
    let unseen = "com".parse().ok().and_then(|com| made_up_name(&com));
    let names: Vec<Name> = unseen.into_iter().chain(known).collect();
    let outcomes = client.resolve(names.iter().map(|name| (server, name)));
    if let Some((name, outcome)) = names.iter().zip(&outcomes).next()
        && !outcomes.iter().any(Outcome::is_answer)
    {
        // An upstream for private zones alone refuses the rest on purpose.
        let severity = if outcome.is_refusal() { Severity::Warning } else { Severity::Error };
        let message = format!(
            "outside names fail in pod {pod}: for {name}, cluster DNS at {server} {outcome}"
        );
        let uses_unloop = facts.upstreams().is_ok_and(|servers| facts.names_only_unloop(&servers));
        let fix = match facts.daemon() {
            Err(_) if uses_unloop => "sudo systemctl restart unloop".to_owned(),
            _ => fixes::set_upstreams(facts, [""; 0]),
        };
        notes.add(severity, message, fix);
    }
    Ok(())
}

/// A name that every cluster has.
pub(super) fn api_server_name(facts: &Facts) -> Fact<Name> {
    let name = format!("kubernetes.default.svc.{}", facts.site.cluster_domain());
    name.parse().map_err(Unavailable::new)
}
