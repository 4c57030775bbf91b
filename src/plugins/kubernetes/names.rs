//! Which names exist in a cluster's zone, and what each stands for.

use std::io::Write;
use std::net::IpAddr;

use smallvec::{SmallVec, smallvec};

use super::cluster::View;
use super::options::PodNames;
use crate::cluster::{Endpoint, Port, Service, ServiceKind, ServiceName};
use crate::wire::{Name, NameRef, RecordType};

/// The deepest name is `_port._protocol.service.namespace.svc`.
const MAX_DEPTH: usize = 5;
/// More than fit in any reply.
const MAX_SRV_TARGETS: usize = 8192;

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
    Reverse(Hosts<'a>),
}

pub type Targets<'a> = SmallVec<[Target<'a>; 4]>;
pub type Hosts<'a> = SmallVec<[Host<'a>; 2]>;

/// One address and port on which a Service is reached.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub label: Label<'a>,
    pub address: IpAddr,
    pub port: Option<u16>,
}

/// What sets an endpoint's name apart from its Service's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label<'a> {
    /// Nothing: the name is the Service's.
    None,
    Given(&'a str),
    Dashed(IpAddr),
}

impl Label<'_> {
    /// Its length and its bytes, or nothing.
    pub fn wire(self) -> SmallVec<[u8; 64]> {
        let mut wire = smallvec![0];
        match self {
            Self::None => return SmallVec::new(),
            Self::Given(text) => wire.extend_from_slice(text.as_bytes()),
            Self::Dashed(address) => {
                let mut text = std::io::Cursor::new([0; 64]);
                let _ = write!(text, "{address}");
                let text = &text.get_ref()[..text.position() as usize];
                wire.extend(text.iter().map(|&c| if matches!(c, b'.' | b':') { b'-' } else { c }));
                wire.extend(text.ends_with(b":").then_some(b'0'));
            }
        }
        wire[0] = wire.len() as u8 - 1;
        wire
    }
}

/// The address in a label such as `10-0-0-1` or `fd00--1`.
fn undash(label: &[u8]) -> Option<IpAddr> {
    let parse = |separator| {
        let restore = |&byte| if byte == b'-' { separator } else { byte };
        str::from_utf8(&label.iter().map(restore).collect::<SmallVec<[u8; 64]>>())
            .ok()?
            .parse()
            .ok()
    };
    let is_plain = label.iter().all(|&byte| byte == b'-' || byte.is_ascii_hexdigit());
    is_plain.then(|| parse(b'.').or_else(|| parse(b':')))?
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

/// The part of a Service that the labels in front of its name pick out.
#[derive(Clone, Copy)]
enum Part<'a> {
    Whole,
    Endpoint { name: &'a [u8], address: Option<IpAddr> },
    Port { name: &'a [u8], transport: &'a [u8] },
}

impl<'a> Part<'a> {
    fn parse(labels: &[&'a [u8]]) -> Self {
        let bare = |label: &'a [u8]| label.strip_prefix(b"_").unwrap_or(label);
        match *labels {
            [name] => Self::Endpoint { name, address: undash(name) },
            [name, transport] => Self::Port { name: bare(name), transport: bare(transport) },
            _ => Self::Whole,
        }
    }

    fn has_port(self, port: &Port) -> bool {
        let Self::Port { name, transport } = self else { return true };
        port.is(name, transport)
    }

    fn has_endpoint(self, label: Label<'_>) -> bool {
        let Self::Endpoint { name, address } = self else { return true };
        match label {
            Label::None => false,
            Label::Given(given) => given.as_bytes().eq_ignore_ascii_case(name),
            Label::Dashed(own) => address == Some(own),
        }
    }
}

impl View<'_> {
    /// What `name`, which lies within `zone`, stands for. `None` if it does not exist.
    pub fn find<'a>(
        &'a self,
        name: NameRef<'a>,
        zone: NameRef<'_>,
        qtype: RecordType,
    ) -> Option<Node<'a>> {
        if let Some(address) = name.reverse_address() {
            let hosts = self.hosts_at(address);
            return (!hosts.is_empty()).then_some(Node::Reverse(hosts));
        }
        let depth = name.labels().count() - zone.labels().count();
        if depth > MAX_DEPTH || depth > 0 && super::is_reverse(zone) {
            return None;
        }
        let labels: SmallVec<[_; MAX_DEPTH]> = name.labels().take(depth).collect();
        let has_pods = self.rules.pods != PodNames::Disabled;
        match labels[..] {
            [] => Some(Node::Apex),
            [b"svc" | b"pod"] => Some(Node::Empty),
            [b"dns-version"] => Some(Node::SchemaVersion),
            [b"ns", b"dns"] => Some(Node::NameServer),
            [.., namespace, _] if !self.shows(namespace) => None,
            [_, b"svc"] => Some(Node::Empty),
            [_, b"pod"] => has_pods.then_some(Node::Empty),
            [.., pod, namespace, b"pod"] => self.find_pod(undash(pod)?, namespace),
            [ref front @ .., service, namespace, b"svc"] => {
                let name = name.ancestors().nth(front.len())?;
                let service =
                    self.services.named(&name.wire()[..service.len() + namespace.len() + 2])?;
                self.find_in_service(name, service, Part::parse(front), qtype)
            }
            _ => None,
        }
    }

    fn find_pod(&self, address: IpAddr, namespace: &[u8]) -> Option<Node<'_>> {
        let exists = match self.rules.pods {
            PodNames::Disabled => false,
            PodNames::Insecure => true,
            PodNames::Verified => self.cluster.has_pod(address, namespace),
        };
        exists.then_some(Node::Pod(address))
    }

    fn find_in_service<'a>(
        &'a self,
        name: NameRef<'a>,
        service: &'a Service,
        part: Part<'_>,
        qtype: RecordType,
    ) -> Option<Node<'a>> {
        let slices = || self.slices_of(service.name.wire());
        let mut targets = Targets::new();
        let mut add = |label, address, ports: &[Port]| {
            // A slice may pair a thousand endpoints with a hundred ports.
            let room = match qtype {
                RecordType::SRV => MAX_SRV_TARGETS - targets.len(),
                _ => 1,
            };
            let ports = ports.iter().filter(|port| part.has_port(port)).take(room);
            targets.extend(ports.map(|port| Target { label, address, port: port.number }));
        };
        match (&service.kind, part) {
            (ServiceKind::ExternalName(target), Part::Whole) => return Some(Node::Alias(target)),
            (ServiceKind::ExternalName(_), _) => return None,
            (ServiceKind::ClusterIp { addresses, ports }, Part::Whole | Part::Port { .. }) => {
                if self.rules.ignore_empty_service && slices().next().is_none() {
                    return None;
                }
                addresses.iter().for_each(|&address| add(Label::None, address, ports));
            }
            (ServiceKind::Headless, _) | (_, Part::Endpoint { .. }) => {
                for slice in slices() {
                    for endpoint in &slice.endpoints {
                        let label = self.label_of(endpoint);
                        if part.has_endpoint(label) {
                            add(label, endpoint.address, &slice.ports);
                        }
                    }
                }
            }
        }
        (!targets.is_empty()).then_some(Node::Service { name, targets })
    }

    /// The Service that has this cluster address, or else every endpoint that has it.
    fn hosts_at(&self, address: IpAddr) -> Hosts<'_> {
        match self.services.at(address).find(|service| self.shows(service.name.namespace())) {
            Some(service) => smallvec![Host { service: &service.name, label: Label::None }],
            None => self.endpoints_at(address),
        }
    }

    pub fn endpoints_at(&self, address: IpAddr) -> Hosts<'_> {
        let mut hosts = Hosts::new();
        for slice in self.slices_at(address).filter(|slice| self.shows(slice.service.namespace())) {
            let endpoints = slice.endpoints.iter().filter(|endpoint| endpoint.address == address);
            hosts.extend(
                endpoints.map(|one| Host { service: &slice.service, label: self.label_of(one) }),
            );
        }
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }

    fn label_of<'a>(&self, endpoint: &'a Endpoint) -> Label<'a> {
        let name = endpoint.name(self.rules.endpoint_pod_names);
        name.map_or(Label::Dashed(endpoint.address), Label::Given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_and_its_label_stand_for_each_other() {
        for (address, label) in
            [("10.0.0.1", "10-0-0-1"), ("fd00::a", "fd00--a"), ("fd00::", "fd00--0")]
        {
            let address = address.parse().unwrap();
            let wire = Label::Dashed(address).wire();
            assert_eq!((usize::from(wire[0]), &wire[1..]), (label.len(), label.as_bytes()));
            assert_eq!(undash(label.as_bytes()), Some(address));
        }
        for label in ["web", "10-0-0", "10-0-0-256", "010-0-0-1", "10.0.0.1", "-"] {
            assert_eq!(undash(label.as_bytes()), None, "{label}");
        }
    }
}
