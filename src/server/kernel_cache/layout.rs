//! The keys, values and events of the maps, byte for byte as `program.c` declares them.

use std::net::{IpAddr, SocketAddr};

use crate::cache::entry::Variant;
use crate::chain::ShuffledSet;

const MAX_REPLY: usize = 511;
const MAX_RECORDS: usize = 32;
pub const MAX_ENTRIES: usize = 16_384;
/// One for each bit of an interface's `groups`.
pub const MAX_GROUPS: usize = 64;

/// New at each reload, so that nothing of the configuration before is taken for this one's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ListenerId(pub u16);

/// Joins the fields of a struct, and fills it up with zeros.
fn pack<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.iter_mut().zip(fields.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    bytes
}

fn address(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => pack(&[&ip.octets()]),
        IpAddr::V6(ip) => ip.octets(),
    }
}

pub type ListenerKey = [u8; 20];
pub type ListenerValue = [u8; 4];

pub fn listener_key(at: SocketAddr) -> ListenerKey {
    pack(&[&address(at.ip()), &at.port().to_be_bytes(), &u16::from(at.is_ipv6()).to_ne_bytes()])
}

pub fn listener_value(id: ListenerId, is_wildcard: bool) -> ListenerValue {
    pack(&[&id.0.to_ne_bytes(), &u16::from(is_wildcard).to_ne_bytes()])
}

pub type PortFilter = [u8; 256];

pub fn port_filter(ports: impl Iterator<Item = u16>) -> PortFilter {
    let mut has_port = [0; 256];
    ports.for_each(|port| has_port[usize::from(port as u8)] = 1);
    has_port
}

/// How a reply leaves an interface.
#[derive(Clone, Copy)]
pub enum WayBack {
    Transmit,
    /// Straight into the namespace at the other end of a veth.
    ToPeer,
    Loopback,
}

pub struct Interface {
    /// A bit for each list of interfaces that takes it.
    pub groups: u64,
    /// The link that has the addresses and routes: itself, or its bridge.
    pub device: u32,
    pub mtu: u32,
    pub device_mac: [u8; 6],
    pub way_back: WayBack,
}

pub type InterfaceValue = [u8; 24];

impl Interface {
    pub fn value(&self) -> InterfaceValue {
        pack(&[
            &self.groups.to_ne_bytes(),
            &self.device.to_ne_bytes(),
            &self.mtu.to_ne_bytes(),
            &self.device_mac,
            &(self.way_back as u16).to_ne_bytes(),
        ])
    }
}

/// A set of prefixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SetId {
    /// The clients that may have an entry.
    Clients(u16),
    /// What is routed through the link with this index.
    Routed(u32),
}

impl SetId {
    /// Never 0, which stands for all clients.
    fn number(self) -> u32 {
        match self {
            Self::Clients(position) => u32::from(position) + 1,
            Self::Routed(link) => 1 << 31 | link,
        }
    }
}

pub type PrefixKey = [u8; 24];
/// The set and the family, which come before the address.
pub const PREFIX_KEY_BITS: u32 = 64;

pub fn prefix_key(set: SetId, ip: IpAddr) -> PrefixKey {
    pack(&[&set.number().to_ne_bytes(), &u32::from(ip.is_ipv6()).to_ne_bytes(), &address(ip)])
}

pub type EntryKey = [u8; 264];
pub type EntryValue = [u8; 672];

/// `question` is a whole question section, in lower case.
pub fn entry_key(question: &[u8], variant: Variant, listener: ListenerId) -> EntryKey {
    let (name, type_and_class) = question.split_at(question.len().saturating_sub(4));
    let variant = u8::from(variant.dnssec_ok()) << 1 | u8::from(variant.checking_disabled());
    let tail = [variant, name.len() as u8];
    pack(&[&pack::<256>(&[name]), type_and_class, &listener.0.to_ne_bytes(), &tail])
}

pub struct Entry<'a> {
    /// In nanoseconds of the kernel's monotonic clock.
    pub expires: u64,
    /// `None` if TTLs count down.
    pub kept_ttl: Option<u32>,
    /// `None` for all.
    pub clients: Option<SetId>,
    pub max_udp_size: u16,
    pub group: u16,
    pub reply: &'a [u8],
    pub ttl_offsets: &'a [usize],
    pub shuffled: &'a [ShuffledSet],
}

impl Entry<'_> {
    /// `serial` tells it from every other that has had its memory. `None` if it is too large.
    pub fn value(&self, serial: u64) -> Option<EntryValue> {
        if self.reply.len() > MAX_REPLY || self.ttl_offsets.len() > MAX_RECORDS {
            return None;
        }
        let record = |ttl_offset: usize, first_of_set: usize, address_length: u8| -> [u8; 4] {
            pack(&[&(ttl_offset as u16).to_ne_bytes(), &[first_of_set as u8, address_length]])
        };
        let mut records = Vec::new();
        for set in self.shuffled {
            let first = records.len();
            records.extend(set.ttl_offsets.iter().map(|&it| record(it, first, set.address_length)));
        }
        let stays = |offset| self.shuffled.iter().all(|set| !set.ttl_offsets.contains(offset));
        records.extend(self.ttl_offsets.iter().filter(|it| stays(it)).map(|&it| record(it, 0, 0)));
        Some(pack(&[
            &self.expires.to_ne_bytes(),
            &serial.to_ne_bytes(),
            &self.kept_ttl.unwrap_or(0).to_ne_bytes(),
            &self.clients.map_or(0, SetId::number).to_ne_bytes(),
            &(self.reply.len() as u16).to_ne_bytes(),
            &self.max_udp_size.to_ne_bytes(),
            &self.group.to_ne_bytes(),
            &(records.len() as u16).to_ne_bytes(),
            &pack::<{ 4 * MAX_RECORDS }>(&[records.as_flattened()]),
            self.reply,
        ]))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It could have been answered, had there been an entry for it.
    Passed,
    Answered,
}

/// A query that the program has seen.
pub struct Event<'a> {
    /// In nanoseconds of the kernel's monotonic clock.
    pub time: u64,
    pub client: SocketAddr,
    pub server: IpAddr,
    pub listener: ListenerId,
    pub outcome: Outcome,
    pub query: &'a [u8],
}

impl<'a> Event<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (time, bytes) = bytes.split_first_chunk()?;
        let (client, bytes) = bytes.split_first_chunk::<16>()?;
        let (server, bytes) = bytes.split_first_chunk::<16>()?;
        // Four numbers, and the UDP header.
        let (numbers, query) = bytes.split_first_chunk::<16>()?;
        let [port, listener, is_ipv6, outcome, ..] = *numbers.as_chunks().0 else { return None };
        let ip = |&address @ [a, b, c, d, ..]: &[u8; 16]| match is_ipv6 {
            [0, 0] => IpAddr::from([a, b, c, d]),
            _ => IpAddr::from(address),
        };
        Some(Self {
            time: u64::from_ne_bytes(*time),
            client: SocketAddr::new(ip(client), u16::from_be_bytes(port)),
            server: ip(server),
            listener: ListenerId(u16::from_ne_bytes(listener)),
            outcome: if outcome == [0, 0] { Outcome::Passed } else { Outcome::Answered },
            query,
        })
    }
}
