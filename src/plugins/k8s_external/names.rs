//! Which names exist in the external zone, and what each stands for.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::K8sExternal;
use crate::dns::wire::{Name, NameRef};
use crate::k8s::{ExternalTarget, Service, ServiceKind};
use crate::plugins::kubernetes::cluster::View;
use crate::plugins::kubernetes::is_reverse;
use crate::plugins::kubernetes::names::Node;
use crate::plugins::kubernetes::targets::{PortName, Targets};

/// The deepest name is `_port._protocol.service.namespace`.
const MAX_DEPTH: usize = 4;

pub enum ExternalNode<'a> {
    Apex,
    NameServer,
    /// A name that is answered just as its kind is in the cluster's own zone.
    Common(Node<'a>),
    /// A Service whose load balancer has a name and no address.
    Host {
        host: &'a Name,
        targets: Targets<'a>,
    },
    Reverse(IpAddr),
}

impl K8sExternal {
    /// What `name`, which lies within `zone`, stands for. `None` if it does not exist.
    pub(super) fn find<'a>(
        &self,
        view: &'a View<'a>,
        name: NameRef<'a>,
        zone: NameRef<'_>,
    ) -> Option<ExternalNode<'a>> {
        if let Some(address) = name.reverse_address() {
            return services_at(view, address).next().map(|_| ExternalNode::Reverse(address));
        }
        let front = &name.wire()[..name.wire().len() - zone.wire().len()];
        let depth = name.labels().count() - zone.labels().count();
        let labels: SmallVec<[_; MAX_DEPTH]> = name.labels().take(depth).collect();
        match labels[..] {
            [] => Some(ExternalNode::Apex),
            _ if front == self.server => Some(ExternalNode::NameServer),
            _ if front == self.apex => Some(ExternalNode::Common(Node::Empty)),
            _ if depth > MAX_DEPTH || is_reverse(zone) => None,
            [.., namespace] if !view.shows(namespace) => None,
            [_] => Some(ExternalNode::Common(Node::Empty)),
            [ref front @ .., _, _] => {
                let name = name.ancestors().nth(front.len())?;
                self.find_in_service(view, name, view.service_of(name)?, front)
            }
        }
    }

    /// `front` has the labels before the Service's name. As in CoreDNS, any one label is ignored if
    /// the Service has an external address.
    fn find_in_service<'a>(
        &self,
        view: &'a View<'a>,
        name: NameRef<'a>,
        service: &'a Service,
        front: &[&'a [u8]],
    ) -> Option<ExternalNode<'a>> {
        let Some(external) = &service.external else {
            let names_endpoints = service.kind == ServiceKind::Headless || front.len() == 1;
            let found = (self.headless && names_endpoints)
                .then(|| view.find_in_service(name, service, front));
            return found?.map(ExternalNode::Common);
        };
        let mut targets = Targets::new(PortName::of(front));
        targets.add_own(service.external_addresses(), &external.ports);
        (!targets.is_empty()).then(|| match &external.target {
            ExternalTarget::Addresses(_) => ExternalNode::Common(Node::Service { name, targets }),
            ExternalTarget::Host(host) => ExternalNode::Host { host, targets },
        })
    }
}

/// The Services that have this external address. Several may share a load balancer.
pub fn services_at<'a>(view: &'a View<'a>, address: IpAddr) -> impl Iterator<Item = &'a Service> {
    view.services.externally_at(address).filter(|service| view.shows(service.name.namespace()))
}
