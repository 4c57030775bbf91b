//! Which names exist in a cluster's zone, and what each stands for.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::cluster::View;
use super::options::PodNames;
use super::targets::{Members, PortName, Targets};
use crate::dns::wire::{Name, NameRef};
use crate::k8s::{Label, Service, ServiceKind, ServiceName, undash};

/// Without `zonal`, the deepest name is `_port._protocol.service.namespace.svc`.
const MAX_DEPTH: usize = 5;

pub enum Node<'a> {
    Apex,
    /// A name that exists only because others may exist under it.
    Empty,
    SchemaVersion,
    NameServer,
    Pod(IpAddr),
    /// A Service, or one endpoint or port of it. `name` is that of the Service itself.
    Service {
        name: NameRef<'a>,
        targets: Targets<'a>,
    },
    Alias(&'a Name),
    Reverse(IpAddr),
}

/// The name of a Service or of one of its endpoints, in any zone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host<'a> {
    pub service: &'a ServiceName,
    pub label: Label<'a>,
}

impl Host<'_> {
    pub fn wire(self, zone: NameRef<'_>) -> Vec<u8> {
        [&self.label.wire(), self.service.wire(), b"\x03svc", zone.wire()].concat()
    }
}

impl View<'_> {
    /// What `name`, which lies within `zone`, stands for. `None` if it does not exist.
    pub fn find<'a>(&'a self, name: NameRef<'a>, zone: NameRef<'_>) -> Option<Node<'a>> {
        if let Some(address) = name.reverse_address() {
            return self.hosts_at(address).next().map(|_| Node::Reverse(address));
        }
        let depth = name.labels().count() - zone.labels().count();
        if self.options.zonal && depth > MAX_DEPTH && !super::is_reverse(zone) {
            return self.find_zonal(name, depth);
        }
        if depth > MAX_DEPTH || depth > 0 && super::is_reverse(zone) {
            return None;
        }
        let labels: SmallVec<[_; MAX_DEPTH]> = name.labels().take(depth).collect();
        let has_pods = self.options.pods != PodNames::Disabled;
        match labels[..] {
            [] => Some(Node::Apex),
            [b"svc" | b"pod"] => Some(Node::Empty),
            [b"dns-version"] => Some(Node::SchemaVersion),
            [b"ns", b"dns"] => Some(Node::NameServer),
            [.., namespace, _] if !self.shows(namespace) => None,
            [_, b"svc"] => Some(Node::Empty),
            [_, b"pod"] => has_pods.then_some(Node::Empty),
            [.., pod, namespace, b"pod"] => self.find_pod(undash(pod)?, namespace),
            [ref front @ .., _, _, b"svc"] => {
                let name = name.ancestors().nth(front.len())?;
                let service = self.service_of(name)?;
                self.find_in_service(name, service, front)
            }
            _ => None,
        }
    }

    /// The Service that the first two labels of `name` stand for.
    pub fn service_of(&self, name: NameRef<'_>) -> Option<&Service> {
        let rest = name.ancestors().nth(2)?;
        self.services.named(&name.wire()[..name.wire().len() - rest.wire().len()])
    }

    /// `TOPOLOGY.pin._zone.SERVICE.NS.svc`, or `prefer`. The topology zone may have several labels.
    fn find_zonal<'a>(&'a self, name: NameRef<'a>, depth: usize) -> Option<Node<'a>> {
        let labels: Vec<_> = name.labels().take(depth).collect();
        let [ref topology @ .., mode @ (b"pin" | b"prefer"), b"_zone", _, namespace, b"svc"] =
            labels[..]
        else {
            return None;
        };
        let name = name.ancestors().nth(topology.len() + 2).filter(|_| self.shows(namespace))?;
        let service = self.service_of(name).filter(|it| it.kind == ServiceKind::Headless)?;
        let (slices, use_pod_names) = (self.slices.as_ref()?, self.options.endpoint_pod_names);
        let mut groups = slices.port_groups_in(&service.name, use_pod_names, &topology.join(&b'.'));
        if groups.is_empty() && mode == b"prefer" {
            groups = self.port_groups(&service.name);
        }
        let mut targets = Targets::new(None);
        groups.iter().for_each(|group| targets.add(Members::All(group), &group.ports));
        match targets.is_empty() {
            true => self.is_complete.then_some(Node::Empty),
            false => Some(Node::Service { name, targets }),
        }
    }

    fn find_pod(&self, address: IpAddr, namespace: &[u8]) -> Option<Node<'_>> {
        let exists = match self.options.pods {
            PodNames::Disabled => false,
            PodNames::Insecure => true,
            PodNames::Verified => self.cluster.has_pod(address, namespace),
        };
        exists.then_some(Node::Pod(address))
    }

    /// `front` has the labels before the Service's name: none, an endpoint's, or a port's two.
    pub fn find_in_service<'a>(
        &'a self,
        name: NameRef<'a>,
        service: &'a Service,
        front: &[&'a [u8]],
    ) -> Option<Node<'a>> {
        let mut targets = Targets::new(PortName::of(front));
        match (&service.kind, front) {
            (ServiceKind::ExternalName(target), []) => return Some(Node::Alias(target)),
            (ServiceKind::ExternalName(_), _) => return None,
            (_, &[label]) => {
                let labels = [
                    str::from_utf8(label).ok().map(Label::Given),
                    undash(label).map(Label::Dashed),
                ];
                for group in self.port_groups(&service.name) {
                    for member in labels.iter().flatten().filter_map(|&label| group.member(label)) {
                        targets.add(Members::One(member), &group.ports);
                    }
                }
            }
            (ServiceKind::ClusterIp { addresses, ports }, _) => {
                let has_endpoints = || self.slices.iter().any(|all| all.has_any(&service.name));
                if (self.options.ignore_empty_service && !has_endpoints()) || addresses.is_empty() {
                    return None;
                }
                targets.add_own(addresses, ports);
            }
            (ServiceKind::Headless, _) => {
                for group in self.port_groups(&service.name) {
                    targets.add(Members::All(group), &group.ports);
                }
            }
        }
        (!targets.is_empty()).then_some(Node::Service { name, targets })
    }

    /// The Service that has this cluster address, or else every endpoint that has it.
    pub fn hosts_at(&self, address: IpAddr) -> impl Iterator<Item = Host<'_>> {
        let service =
            self.services.at(address).find(|service| self.shows(service.name.namespace()));
        let endpoints = service.is_none().then(|| self.endpoints_at(address));
        let service = service.map(|service| Host { service: &service.name, label: Label::None });
        service.into_iter().chain(endpoints.into_iter().flatten())
    }

    /// The endpoints that have this address. One may occur more than once.
    pub fn endpoints_at(&self, address: IpAddr) -> impl Iterator<Item = Host<'_>> {
        let use_pod_names = self.options.endpoint_pod_names;
        let slices = self.slices.iter().flat_map(move |slices| slices.at(address));
        let shown = slices.filter(|slice| self.shows(slice.service.namespace()));
        shown.flat_map(move |slice| {
            let labels = slice.endpoints_at(address).map(move |one| one.label(use_pod_names));
            labels.map(|label| Host { service: &slice.service, label })
        })
    }
}
