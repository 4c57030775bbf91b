//! `kubernetes`: answers for a cluster's Services, endpoints and pods.

mod answer;
mod cluster;
mod labels;
mod names;
mod options;
mod sample;
mod targets;

use std::net::IpAddr;
use std::sync::Arc;

use super::Setup;
use super::autopath::PodSearch;
use crate::chain::{Failure, Plugin, Request, Step};
use crate::corefile::{Diagnostic, Directive};
use crate::dns::Zones;
use crate::dns::wire::{Name, NameRef, Rcode, Reply};
use answer::Answer;
use cluster::Cluster;
use options::{Options, PodNames};

const REVERSE_TREES: [&[u8]; 2] = [b"\x07in-addr\x04arpa\0", b"\x03ip6\x04arpa\0"];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    let zones = setup.zones_or_default(&directive.args)?;
    let domain =
        zones.iter().find(|zone| !is_reverse(zone.as_ref())).cloned().ok_or_else(|| {
            let error = directive.error("`kubernetes` needs a zone that is not a reverse zone");
            error.help(
                "name the cluster domain first, as in `kubernetes cluster.local in-addr.arpa`",
            )
        })?;
    let options = Options::parse(directive, setup)?;
    let cluster = Arc::new(Cluster::follow(options, setup));
    setup.settings.readiness.push(cluster.clone());

    // The root and the whole reverse trees mostly hold public names, so they are not private.
    let is_private = |zone: NameRef<'_>| !zone.is_root() && !REVERSE_TREES.contains(&zone.wire());
    let private = zones.iter().filter(|zone| is_private(zone.as_ref()));
    setup.settings.private_zones.extend(private.cloned());

    let zones = Zones::from(zones);
    let (for_search, search_zones) = (cluster.clone(), zones.clone());
    let search = move |request: &Request<'_>| search_path(&for_search, &search_zones, request);
    PodSearch::offer(setup, (cluster.options.pods == PodNames::Verified).then_some(search));

    labels::provide(&setup.settings.metadata, cluster.clone(), zones.clone());

    let interfaces = interface_addresses();
    setup.add(Kubernetes { zones, domain, interfaces, cluster });
    Ok(())
}

struct Kubernetes {
    zones: Zones,
    /// The zone of the names that PTR records point to.
    domain: Name,
    /// This host's addresses, apart from loopback and link-local IPv6.
    interfaces: Vec<IpAddr>,
    cluster: Arc<Cluster>,
}

impl Plugin for Kubernetes {
    fn step(&self, request: &Request<'_>, reply: &mut Vec<u8>) -> Step {
        let name = request.query.name();
        let Some(zone) = self.zones.longest_match(name).map(Name::as_ref) else {
            return Step::Next;
        };
        if request.query.qtype.is_transfer() {
            Reply::new(reply, request.query, Rcode::REFUSED);
            super::common::NO_TRANSFERS.add_to(request.query, reply);
            return Step::Reply;
        }
        let view = self.cluster.view();
        let answer =
            Answer { plugin: self, view: &view, request, zone, lacks_records: false.into() };
        match view.find(name, zone) {
            Some(node) => answer.affirm(node, reply),
            None if view.options.fallthrough.covers(name) => Step::Next,
            None if view.is_complete => answer.deny(Rcode::NXDOMAIN, reply),
            None => not_ready(),
        }
    }
}

fn not_ready() -> Step {
    Step::Fail(Failure::not_ready("the cluster's objects have not been listed yet"))
}

fn is_reverse(name: NameRef<'_>) -> bool {
    name.ancestors().any(|zone| REVERSE_TREES.contains(&zone.wire()))
}

/// The cluster's part of a pod's search path, if the name asked for is under its first domain.
fn search_path(cluster: &Cluster, zones: &Zones, request: &Request<'_>) -> Option<Vec<Name>> {
    let name = request.query.name();
    let zone = zones.longest_match(name)?.as_ref();
    let first = name.ancestors().find(|domain| domain.ancestors().nth(2) == Some(zone))?;
    let (namespace, services) = first.split_first()?;
    let is_own = services.labels().next() == Some(b"svc")
        && cluster.has_pod(request.client.peer.ip(), namespace);
    is_own.then(|| [first, services, zone].map(NameRef::to_name).into())
}

fn interface_addresses() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let is_reachable = |address: &IpAddr| match address {
        IpAddr::V4(v4) => !v4.is_loopback(),
        IpAddr::V6(v6) => !v6.is_loopback() && !v6.is_unicast_link_local(),
    };
    interfaces.iter().map(if_addrs::Interface::ip).filter(is_reachable).collect()
}
