//! The links, addresses and routes of this network namespace.

use std::io;
use std::net::IpAddr;

use libc::{
    IFA_ADDRESS, IFA_CACHEINFO, IFA_LOCAL, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MASTER,
};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, parse_ip, parse_u32};

use super::{Attribute, Request, Socket, value};

/// The sizes of `ifinfomsg`, `ifaddrmsg` and `rtmsg`.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const ROUTE_HEADER: usize = 12;

/// From linux/nexthop.h and linux/rtnetlink.h, as the libc crate lacks them.
const NEXTHOP_HEADER: usize = 8;
const RTM_GETNEXTHOP: u16 = 106;
const RTA_NH_ID: u16 = 30;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;

#[derive(Clone, Debug)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Such as `veth` or `bridge`. It is empty for a physical link.
    pub kind: String,
    pub is_up: bool,
    /// The bridge or bond that it is a port of.
    pub master: Option<u32>,
    pub framing: Framing,
    pub mtu: u32,
    /// Whether its other end, if it has one, is in another namespace.
    pub leads_to_other_namespace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Loopback,
    /// With the link's own address.
    Ethernet([u8; 6]),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The index of the link that has it.
    pub link: u32,
    pub ip: IpAddr,
}

pub struct RouteSocket(Socket);

impl RouteSocket {
    pub fn open() -> io::Result<Self> {
        Socket::open(None).map(Self)
    }

    pub fn links(&self) -> io::Result<Vec<Link>> {
        let link = |payload: &Vec<u8>| {
            let (header, attributes) = payload.split_at_checked(LINK_HEADER)?;
            let kind = value(attributes, IFLA_LINKINFO).and_then(|it| value(it, IFLA_INFO_KIND));
            let mac = value(attributes, libc::IFLA_ADDRESS).and_then(|it| it.try_into().ok());
            Some(Link {
                framing: match (u16::from_ne_bytes([header[2], header[3]]), mac) {
                    (libc::ARPHRD_LOOPBACK, _) => Framing::Loopback,
                    (libc::ARPHRD_ETHER, Some(mac)) => Framing::Ethernet(mac),
                    _ => Framing::Other,
                },
                mtu: parse_u32(value(attributes, libc::IFLA_MTU)?).ok()?,
                leads_to_other_namespace: value(attributes, libc::IFLA_LINK_NETNSID).is_some(),
                index: parse_u32(&header[4..8]).ok()?,
                name: text(value(attributes, IFLA_IFNAME)?),
                kind: text(kind.unwrap_or_default()),
                is_up: parse_u32(&header[8..12]).ok()? & libc::IFF_UP as u32 != 0,
                master: value(attributes, IFLA_MASTER).and_then(|it| parse_u32(it).ok()),
            })
        };
        Ok(self.list(libc::RTM_GETLINK, LINK_HEADER)?.iter().filter_map(link).collect())
    }

    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        let address = |payload: &Vec<u8>| {
            let (header, attributes) = payload.split_at_checked(ADDRESS_HEADER)?;
            let ip = value(attributes, IFA_LOCAL).or_else(|| value(attributes, IFA_ADDRESS))?;
            Some(Address { link: parse_u32(&header[4..]).ok()?, ip: parse_ip(ip).ok()? })
        };
        Ok(self.list(libc::RTM_GETADDR, ADDRESS_HEADER)?.iter().filter_map(address).collect())
    }

    /// The index of each link that a default route leaves by, in any table and either family.
    pub fn default_route_links(&self) -> io::Result<Vec<u32>> {
        let mut links = Vec::new();
        for payload in self.list(libc::RTM_GETROUTE, ROUTE_HEADER)? {
            // The second byte is the length of the prefix.
            let Some(([_, 0, _, _, _, _, _, libc::RTN_UNICAST, ..], attributes)) =
                payload.split_at_checked(ROUTE_HEADER)
            else {
                continue;
            };
            links.extend(value(attributes, libc::RTA_OIF).and_then(|it| parse_u32(it).ok()));
            if let Some(id) = value(attributes, RTA_NH_ID) {
                links.extend(self.nexthop_links(id)?);
            }
            // Each `rtnexthop` starts with its length, and has its link at offset 4.
            let mut hops = value(attributes, libc::RTA_MULTIPATH).unwrap_or_default();
            while let [a, b, _, _, c, d, e, f, ..] = *hops {
                links.push(u32::from_ne_bytes([c, d, e, f]));
                let length = usize::from(u16::from_ne_bytes([a, b])).max(8).next_multiple_of(4);
                hops = hops.get(length..).unwrap_or_default();
            }
        }
        links.sort_unstable();
        links.dedup();
        Ok(links)
    }

    /// The links of a nexthop object, or of the members of a group.
    fn nexthop_links(&self, id: &[u8]) -> io::Result<Vec<u32>> {
        let objects = self.list(RTM_GETNEXTHOP, NEXTHOP_HEADER)?;
        let attribute = |id: &[u8], kind| {
            let mut all = objects.iter().filter_map(|payload| payload.get(NEXTHOP_HEADER..));
            value(all.find(|attributes| value(attributes, NHA_ID) == Some(id))?, kind)
        };
        // Each `nexthop_grp` starts with a member's ID.
        let members = attribute(id, NHA_GROUP).unwrap_or_default().chunks_exact(8);
        let ids = members.map(|member| &member[..4]).chain([id]);
        Ok(ids.filter_map(|id| parse_u32(attribute(id, NHA_OIF)?).ok()).collect())
    }

    pub fn add_link(&self, name: &str, kind: &str) -> io::Result<()> {
        let info = Attribute::nested(IFLA_LINKINFO, vec![Attribute::text(IFLA_INFO_KIND, kind)]);
        let attributes = vec![Attribute::text(IFLA_IFNAME, name), info];
        self.send(libc::RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link_header(0, 0), attributes)
    }

    pub fn set_up(&self, link: u32) -> io::Result<()> {
        self.send(libc::RTM_SETLINK, 0, &link_header(link, libc::IFF_UP as u32), Vec::new())
    }

    pub fn delete_link(&self, link: u32) -> io::Result<()> {
        self.send(libc::RTM_DELLINK, 0, &link_header(link, 0), Vec::new())
    }

    /// Adds an address to listen on. It is usable at once, and is not chosen as the source of
    /// packets to other hosts: an IPv4 one has host scope, and an IPv6 one is deprecated.
    pub fn add_address(&self, address: Address) -> io::Result<()> {
        let mut attributes = vec![Attribute::new(IFA_LOCAL, octets(address.ip))];
        if address.ip.is_ipv6() {
            let (preferred, valid) = (0_u32, u32::MAX);
            let lifetimes = [preferred, valid, 0, 0].map(u32::to_ne_bytes).concat();
            attributes.push(Attribute::new(IFA_CACHEINFO, lifetimes));
        }
        let flags = NLM_F_CREATE | NLM_F_REPLACE;
        self.send(libc::RTM_NEWADDR, flags, &address_header(address), attributes)
    }

    pub fn delete_address(&self, address: Address) -> io::Result<()> {
        let attributes = vec![Attribute::new(IFA_LOCAL, octets(address.ip))];
        self.send(libc::RTM_DELADDR, 0, &address_header(address), attributes)
    }

    fn list(&self, kind: u16, header_size: usize) -> io::Result<Vec<Vec<u8>>> {
        self.0.dump(Request::new(kind, 0, &vec![0; header_size], Vec::new()))
    }

    fn send(&self, kind: u16, flags: u16, header: &[u8], with: Vec<Attribute>) -> io::Result<()> {
        self.0.execute(vec![Request::new(kind, flags, header, with)])
    }
}

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value.strip_suffix(&[0]).unwrap_or(value)).into_owned()
}

/// It sets `flags`, and leaves the others alone.
fn link_header(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

fn address_header(Address { link, ip }: Address) -> Vec<u8> {
    let start = match ip {
        IpAddr::V4(_) => [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST],
        IpAddr::V6(_) => [libc::AF_INET6 as u8, 128, libc::IFA_F_NODAD as u8, 0],
    };
    [start, link.to_ne_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::routes;

    #[test]
    fn the_lists_agree_with_proc_and_libc() {
        let socket = RouteSocket::open().unwrap();
        let links = socket.links().unwrap();
        let index = |name: &str| links.iter().find(|it| it.name == name).unwrap().index;
        assert_eq!(index("lo"), 1);
        let addresses = socket.addresses().unwrap();
        for known in if_addrs::get_if_addrs().unwrap() {
            assert!(addresses.iter().any(|it| it.ip == known.ip()), "{known:?}");
        }
        let listed = routes::list(|path| io::Result::Ok(std::fs::read_to_string(path).ok()));
        let uplinks = socket.default_route_links().unwrap();
        for route in listed.unwrap().iter().filter(|it| it.is_default() && it.gateway.is_some()) {
            assert!(uplinks.contains(&index(&route.interface)), "{}", route.interface);
        }
    }
}
