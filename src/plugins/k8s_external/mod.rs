//! `k8s_external`: a zone for the addresses at which Services are reached from outside their cluster.

mod answer;
mod names;

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::Setup;
use super::kubernetes::answer::{Answer, Soa};
use super::kubernetes::cluster::Cluster;
use super::kubernetes::options::{DEFAULT_TTL, MAX_TTL};
use super::kubernetes::{is_reverse, not_ready, refuse_transfer};
use crate::chain::{Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;
use crate::dns::wire::{Name, Rcode};

const OPTIONS: [&str; 4] = ["apex", "ttl", "headless", "fallthrough"];

pub fn load(directives: &[&Directive], setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let Some(last) = setup.last_use(directives) else { return Ok(()) };
    if !setup.directives.contains(&"kubernetes") {
        let error = last.error("`k8s_external` needs `kubernetes` in the same block");
        return Err(error.help("add `kubernetes cluster.local`"));
    }
    let zones = setup.zones_or_default(&last.args)?;
    let (mut ttl, mut headless, mut fallthrough) = (DEFAULT_TTL, false, Zones::default());
    let (mut apex, mut blamed) = (b"\x03dns".to_vec(), last.name.clone());
    for option in directives.iter().flat_map(|it| it.split_options(&[("headless", 0)])) {
        match option.name.as_str() {
            "apex" => {
                blamed = setup.first_argument(&option, "LABEL")?.clone();
                apex = blamed.parse::<Name>("a name")?.as_ref().wire().to_vec();
                apex.pop();
            }
            "ttl" => ttl = setup.first_argument(&option, "SECONDS")?.integer(0..=MAX_TTL)?,
            "headless" => headless = true,
            "fallthrough" => fallthrough = setup.fallthrough(&option)?,
            _ => return Err(option.name.unknown("option", &OPTIONS)),
        }
    }
    let [server, mailbox] = [&b"\x03ns1"[..], b"\x0ahostmaster"].map(|it| [it, &apex].concat());
    let has_room =
        |zone: &Name| Name::at_start_of(&[&mailbox, zone.as_ref().wire()].concat()).is_some();
    if apex.is_empty() {
        return Err(blamed.error("`apex` needs a label, such as `dns`"));
    }
    if !zones.iter().all(has_room) {
        return Err(
            blamed.error("the SOA's mailbox, hostmaster.APEX.ZONE, is longer than 255 bytes")
        );
    }
    let domain = zones.iter().find(|zone| !is_reverse(zone.as_ref())).or(zones.first());
    let domain = domain.cloned().unwrap_or_else(Name::root);
    let (zones, cluster) = (zones.into(), Cluster::of_block(setup));
    setup.add(K8sExternal {
        zones,
        domain,
        apex,
        server,
        mailbox,
        ttl,
        headless,
        fallthrough,
        cluster,
    });
    Ok(())
}

struct K8sExternal {
    zones: Zones,
    /// The zone of the names that PTR records point to.
    domain: Name,
    /// The labels that go before a zone's name, in wire format: `dns`, `ns1.dns` and `hostmaster.dns`.
    apex: Vec<u8>,
    server: Vec<u8>,
    mailbox: Vec<u8>,
    ttl: u32,
    /// Whether a Service with no external address is served with those of its endpoints.
    headless: bool,
    fallthrough: Zones,
    cluster: Arc<ArcSwapOption<Cluster>>,
}

impl Plugin for K8sExternal {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let name = request.query.name();
        let Some(zone) = self.zones.longest_match(name).map(Name::as_ref) else {
            return Step::Next;
        };
        if request.query.qtype.is_transfer() {
            return refuse_transfer(request, reply);
        }
        let cluster = self.cluster.load();
        let Some(view) = cluster.as_deref().map(Cluster::view) else { return not_ready() };
        let mut answer = Answer::new(&view, request, zone, self.domain.as_ref());
        answer.ttl = self.ttl;
        answer.soa = Soa { server: &self.server, mailbox: &self.mailbox, ttl: self.ttl };
        match self.find(&view, name, zone) {
            Some(node) => self.affirm(&answer, node, reply),
            None if self.fallthrough.covers(name) => Step::Next,
            None if view.is_complete => answer.deny(Rcode::NXDOMAIN, reply),
            None => not_ready(),
        }
    }
}
