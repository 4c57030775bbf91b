//! The addresses and ports behind a Service's name. There may be thousands, so none is copied
//! until it has been chosen for the reply.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::sample::Sample;
use crate::dns::wire::RecordType;
use crate::k8s::{Label, Member, Port, PortGroup};

/// The labels `_name._transport`, without their underscores.
#[derive(Clone, Copy)]
pub struct PortName<'a> {
    pub name: &'a [u8],
    pub transport: &'a [u8],
}

impl<'a> PortName<'a> {
    /// The port that the labels before a Service's name stand for, if there are two.
    pub fn of(labels: &[&'a [u8]]) -> Option<Self> {
        let bare = |label: &'a [u8]| label.strip_prefix(b"_").unwrap_or(label);
        let &[name, transport] = labels else { return None };
        Some(Self { name: bare(name), transport: bare(transport) })
    }
}

#[derive(Clone, Copy)]
pub enum Members<'a> {
    One(Member<'a>),
    All(&'a PortGroup),
}

pub struct Targets<'a> {
    /// `None` stands for every port.
    port: Option<PortName<'a>>,
    groups: SmallVec<[(Members<'a>, &'a [Port]); 2]>,
}

impl<'a> Targets<'a> {
    pub fn new(port: Option<PortName<'a>>) -> Self {
        Self { port, groups: SmallVec::new() }
    }

    /// Does nothing if `ports` lacks the port that was asked for.
    pub fn add(&mut self, members: Members<'a>, ports: &'a [Port]) {
        if self.wanted(ports).next().is_some() {
            self.groups.push((members, ports));
        }
    }

    /// Adds addresses that go by the Service's own name.
    pub fn add_own(&mut self, addresses: &'a [IpAddr], ports: &'a [Port]) {
        let member =
            Member { label: Label::None, addresses, endpoint_count: addresses.len().max(1) };
        self.add(Members::One(member), ports);
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Each endpoint counts once for each of its ports.
    pub fn len(&self) -> usize {
        let count = |&(members, ports): &(Members<'_>, _)| {
            members.endpoint_count() * self.wanted(ports).count()
        };
        self.groups.iter().map(count).sum()
    }

    /// The addresses for records of this type.
    pub fn addresses(&self, rtype: RecordType, most: usize) -> Sample<IpAddr> {
        let of_family = |(members, _): &(Members<'a>, _)| {
            let all = members.addresses();
            let (v4, v6) = all.split_at(all.partition_point(IpAddr::is_ipv4));
            if rtype == RecordType::A { v4 } else { v6 }
        };
        let lists: SmallVec<[_; 2]> = self.groups.iter().map(of_family).collect();
        Sample::spread(&lists, |list| list.len(), |list, index| list[index], most)
    }

    /// The targets and ports of SRV records.
    pub fn labels_and_ports(&self, most: usize) -> Sample<(Label<'a>, u16)> {
        let lists: SmallVec<[_; 2]> = self.with_port_numbers().collect();
        Sample::spread(
            &lists,
            |(members, ports)| members.label_count() * ports.len(),
            |(members, ports), index| {
                (members.label(index / ports.len()), ports[index % ports.len()])
            },
            most,
        )
    }

    /// The additional records for those targets.
    pub fn labels_and_addresses(&self, most: usize) -> Sample<(Label<'a>, IpAddr)> {
        let lists: SmallVec<[_; 2]> =
            self.with_port_numbers().map(|(members, _)| members).collect();
        Sample::spread(
            &lists,
            |members| members.pair_count(),
            |members, index| members.pair(index),
            most,
        )
    }

    /// The groups that SRV records can be written for, with each port number once.
    fn with_port_numbers(&self) -> impl Iterator<Item = (Members<'a>, SmallVec<[u16; 8]>)> {
        self.groups.iter().filter_map(|&(members, ports)| {
            let mut numbers: SmallVec<_> =
                self.wanted(ports).filter_map(|port| port.number).collect();
            numbers.sort_unstable();
            numbers.dedup();
            (!numbers.is_empty()).then_some((members, numbers))
        })
    }

    fn wanted(&self, ports: &'a [Port]) -> impl Iterator<Item = &'a Port> {
        ports.iter().filter(|port| self.port.is_none_or(|it| port.is(it.name, it.transport)))
    }
}

impl<'a> Members<'a> {
    fn addresses(self) -> &'a [IpAddr] {
        match self {
            Self::One(member) => member.addresses,
            Self::All(group) => &group.addresses,
        }
    }

    fn endpoint_count(self) -> usize {
        match self {
            Self::One(member) => member.endpoint_count,
            Self::All(group) => group.endpoint_count,
        }
    }

    fn label_count(self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::All(group) => group.label_count(),
        }
    }

    fn label(self, index: usize) -> Label<'a> {
        match self {
            Self::One(member) => member.label,
            Self::All(group) => group.label(index),
        }
    }

    fn pair_count(self) -> usize {
        match self {
            Self::One(member) => member.addresses.len(),
            Self::All(group) => group.pair_count(),
        }
    }

    fn pair(self, index: usize) -> (Label<'a>, IpAddr) {
        match self {
            Self::One(member) => (member.label, member.addresses[index]),
            Self::All(group) => group.pair(index),
        }
    }
}
