//! The part of nftables that the exemptions need. The numbers are those of `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL, parse_ip};

use crate::support::netlink::route::octets;
use crate::support::netlink::{Attribute, Request, Socket, value, values};

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
/// The size of `nfgenmsg`.
const HEADER: usize = 4;
/// The kernel removes such a table when the socket that made it closes, and lets no other change it.
const TABLE_OWNER: u32 = 2;
const SET_TIMEOUT_AND_EVAL: u32 = 0x30;
/// Every expression here works on the first register.
const REGISTER: u32 = 1;
/// The kind of each item of a list, of the value in a piece of data, and of the key in an element.
const ITEM: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Copy)]
pub enum End {
    Source,
    Destination,
}

#[derive(Clone, Copy)]
pub enum Hook {
    Prerouting = 0,
    Input = 1,
    Output = 3,
}

/// A rule is a list of these. It ends at the first that does not match.
#[derive(Clone, Copy)]
pub enum Term {
    Address(End, IpAddr),
    AddressNotIn(End, &'static str),
    /// An `IPPROTO_*`.
    Protocol(u8),
    Port(End, u16),
    /// Adds the address to a set, or starts its timeout again.
    Record(End, &'static str),
    Untrack,
}

/// A table that exists for as long as this value, and never longer than the process.
pub struct Table {
    socket: Socket,
    family: Family,
    name: String,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    fn address_size(self) -> u32 {
        match self {
            Self::V4 => 4,
            Self::V6 => 16,
        }
    }
}

impl End {
    pub fn other(self) -> Self {
        match self {
            Self::Source => Self::Destination,
            Self::Destination => Self::Source,
        }
    }
}

impl Table {
    /// The error is `Unsupported` if the kernel lacks nftables, or tables with an owner.
    pub fn create(family: Family, name: String) -> io::Result<Self> {
        let create = || {
            let socket = Socket::open(Some(rustix::net::netlink::NETFILTER))?;
            let table = Self { socket, family, name };
            let flags = NLM_F_CREATE | NLM_F_EXCL;
            let request =
                table.request(libc::NFT_MSG_NEWTABLE, flags, vec![number(2, TABLE_OWNER)]);
            table.commit(vec![request]).map(|()| table)
        };
        create().map_err(|error: io::Error| match error.raw_os_error() {
            Some(libc::EINVAL | libc::EOPNOTSUPP | libc::EPROTONOSUPPORT) => {
                io::Error::new(io::ErrorKind::Unsupported, error)
            }
            _ => error,
        })
    }

    /// Applies all of the changes at one instant, or none.
    pub fn commit(&self, mut changes: Vec<Request>) -> io::Result<()> {
        let [high, low] = SUBSYSTEM.to_be_bytes();
        let mark = |kind: i32| Request::new(kind as u16, 0, &[0, 0, high, low], Vec::new());
        changes.insert(0, mark(libc::NFNL_MSG_BATCH_BEGIN));
        changes.push(mark(libc::NFNL_MSG_BATCH_END));
        self.socket.execute(changes)
    }

    pub fn add_chain(&self, name: &str, hook: Hook, priority: i32) -> Request {
        let hook = vec![number(1, hook as u32), number(2, priority.cast_unsigned())];
        let attributes = vec![
            Attribute::text(3, name),
            Attribute::nested(4, hook),
            Attribute::text(7, "filter"),
        ];
        self.request(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, attributes)
    }

    pub fn flush_chain(&self, name: &str) -> Request {
        self.request(libc::NFT_MSG_DELRULE, 0, vec![Attribute::text(2, name)])
    }

    pub fn add_rule(&self, chain: &str, terms: &[Term]) -> Request {
        let expressions = terms.iter().flat_map(|&term| self.expressions(term)).collect();
        let attributes = vec![Attribute::text(2, chain), Attribute::nested(4, expressions)];
        self.request(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, attributes)
    }

    /// A set of at most `size` addresses, each of which stays for `timeout`.
    pub fn add_set(&self, name: &str, size: u32, timeout: Duration) -> Request {
        // Only the `nft` program reads this, to print the keys as addresses.
        let key_type = if self.family == Family::V4 { 7 } else { 8 };
        let attributes = vec![
            Attribute::text(2, name),
            number(3, SET_TIMEOUT_AND_EVAL),
            number(4, key_type),
            number(5, self.family.address_size()),
            Attribute::nested(9, vec![number(1, size)]),
            // An ID is required, although sets are found by name here.
            number(10, 0),
            Attribute::new(11, (timeout.as_millis() as u64).to_be_bytes()),
        ];
        self.request(libc::NFT_MSG_NEWSET, NLM_F_CREATE, attributes)
    }

    pub fn add_elements(&self, set: &str, addresses: &[IpAddr]) -> Request {
        let elements =
            addresses.iter().map(|&ip| Attribute::nested(ITEM, vec![data(1, octets(ip))]));
        let attributes = vec![Attribute::text(2, set), Attribute::nested(3, elements.collect())];
        self.request(libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, attributes)
    }

    pub fn elements(&self, set: &str) -> io::Result<Vec<IpAddr>> {
        let request = self.request(libc::NFT_MSG_GETSETELEM, 0, vec![Attribute::text(2, set)]);
        let payloads = self.socket.dump(request)?;
        let lists = payloads.iter().filter_map(|payload| value(payload.get(HEADER..)?, 3));
        let key = |element| parse_ip(value(value(element, ITEM)?, ITEM)?).ok();
        Ok(lists.flat_map(|list| values(list, ITEM)).filter_map(key).collect())
    }

    /// Every kind of message has the table's name as its attribute 1.
    fn request(&self, kind: i32, flags: u16, mut attributes: Vec<Attribute>) -> Request {
        let family = match self.family {
            Family::V4 => libc::NFPROTO_IPV4,
            Family::V6 => libc::NFPROTO_IPV6,
        };
        attributes.insert(0, Attribute::text(1, &self.name));
        Request::new(SUBSYSTEM << 8 | kind as u16, flags, &[family as u8, 0, 0, 0], attributes)
    }

    fn expressions(&self, term: Term) -> Vec<Attribute> {
        let address = |end| {
            let size = self.family.address_size();
            let source = if self.family == Family::V4 { 12 } else { 8 };
            load(libc::NFT_PAYLOAD_NETWORK_HEADER, end, source, size)
        };
        let in_set = |kind, set, [a, b]: [Attribute; 2]| {
            expression(kind, vec![Attribute::text(1, set), a, b])
        };
        match term {
            Term::Address(end, ip) => vec![address(end), equals(octets(ip))],
            Term::AddressNotIn(end, set) => {
                let inverted = number(5, libc::NFT_LOOKUP_F_INV as u32);
                vec![address(end), in_set("lookup", set, [number(2, REGISTER), inverted])]
            }
            Term::Protocol(protocol) => {
                let key = number(2, libc::NFT_META_L4PROTO as u32);
                vec![expression("meta", vec![number(1, REGISTER), key]), equals(vec![protocol])]
            }
            Term::Port(end, port) => vec![
                load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, end, 0, 2),
                equals(port.to_be_bytes().into()),
            ],
            Term::Record(end, set) => {
                let update = number(3, libc::NFT_DYNSET_OP_UPDATE as u32);
                vec![address(end), in_set("dynset", set, [update, number(4, REGISTER)])]
            }
            Term::Untrack => vec![expression("notrack", Vec::new())],
        }
    }
}

fn number(kind: u16, value: u32) -> Attribute {
    Attribute::new(kind, value.to_be_bytes())
}

fn data(kind: u16, bytes: Vec<u8>) -> Attribute {
    Attribute::nested(kind, vec![Attribute::new(ITEM, bytes)])
}

fn expression(name: &str, attributes: Vec<Attribute>) -> Attribute {
    Attribute::nested(ITEM, vec![Attribute::text(1, name), Attribute::nested(2, attributes)])
}

/// In each header, the destination follows the source.
fn load(header: i32, end: End, source_offset: u32, size: u32) -> Attribute {
    let offset = match end {
        End::Source => source_offset,
        End::Destination => source_offset + size,
    };
    let attributes =
        vec![number(1, REGISTER), number(2, header as u32), number(3, offset), number(4, size)];
    expression("payload", attributes)
}

fn equals(bytes: Vec<u8>) -> Attribute {
    let operator = number(2, libc::NFT_CMP_EQ as u32);
    expression("cmp", vec![number(1, REGISTER), operator, data(3, bytes)])
}
