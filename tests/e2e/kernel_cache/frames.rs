//! A VM behind a tap, which sends and receives whole Ethernet frames.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use super::*;

pub const NODE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const VM_MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];
pub const VM: &str = "10.244.0.9";
pub const VM_V6: &str = "fd00:244::9";
pub const ETHERNET: usize = 14;

pub struct Vm {
    socket: UdpSocket,
    _relay: Process,
}

impl Vm {
    /// It joins the bridge as `vm0`.
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:7000").unwrap();
        socket.connect("127.0.0.1:7001").unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut relay = Command::new("socat");
        relay.args([
            "UDP:127.0.0.1:7000,sourceport=7001",
            "TUN,tun-type=tap,tun-name=vm0,iff-no-pi",
        ]);
        let vm = Self { socket, _relay: Process::spawn(relay) };
        eventually("the tap", || ip("link").contains("vm0"));
        ip("link set vm0 master pods up");
        eventually("the port", || ip("-d link show vm0").contains("state forwarding"));
        for address in [VM, VM_V6] {
            ip(&format!("neighbour add {address} lladdr 02:00:00:00:00:09 dev pods"));
        }
        vm
    }

    /// Sends a frame, and gives the DNS replies to it. The daemon must have one worker, and answer
    /// at once: a second query, which only its socket takes, marks the end.
    pub fn exchange(&self, frame: &[u8]) -> Vec<Datagram> {
        const LAST_PORT: u16 = 1;
        let mut last = query("last.test", A);
        last.metadata.recursion_desired = false;
        self.socket.send(frame).unwrap();
        for (vm, node) in [(VM, NODE), (VM_V6, NODE_V6)] {
            self.socket.send(&Datagram::new(vm, LAST_PORT, node, last.bytes()).frame()).unwrap();
        }
        let (mut replies, mut ends, mut frame) = (Vec::new(), 0, [0; 2048]);
        while ends < 2 {
            let length = self.socket.recv(&mut frame).unwrap();
            match Datagram::read_reply(&frame[..length]) {
                Some(reply) if reply.to.port() == LAST_PORT => ends += 1,
                reply => replies.extend(reply),
            }
        }
        replies
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub payload: Vec<u8>,
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

/// 0 for bytes that hold their right checksum.
fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = bytes.chunks(2).map(word).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    !((sum + (sum >> 16)) as u16)
}

/// Where a frame has its addresses. The UDP header follows them.
pub fn addresses_at(is_ipv6: bool) -> std::ops::Range<usize> {
    if is_ipv6 { ETHERNET + 8..ETHERNET + 40 } else { ETHERNET + 12..ETHERNET + 20 }
}

fn udp_checksum(frame: &[u8], is_ipv6: bool) -> u16 {
    let addresses = addresses_at(is_ipv6);
    let udp = &frame[addresses.end..];
    checksum(&[&frame[addresses], &[0, 17], &udp[4..6], udp].concat())
}

pub fn set_checksums(frame: &mut [u8], is_ipv6: bool) {
    let udp = addresses_at(is_ipv6).end;
    if !is_ipv6 {
        frame[ETHERNET + 10..][..2].fill(0);
        let sum = checksum(&frame[ETHERNET..udp]);
        frame[ETHERNET + 10..][..2].copy_from_slice(&sum.to_be_bytes());
    }
    frame[udp + 6..][..2].fill(0);
    let sum = Some(udp_checksum(frame, is_ipv6)).filter(|&sum| sum != 0).unwrap_or(0xffff);
    frame[udp + 6..][..2].copy_from_slice(&sum.to_be_bytes());
}

impl Datagram {
    pub fn new(from: &str, port: u16, to: &str, payload: Vec<u8>) -> Self {
        let at = |host: &str, port| SocketAddr::new(host.parse().unwrap(), port);
        Self { from: at(from, port), to: at(to, 53), payload }
    }

    pub fn frame(&self) -> Vec<u8> {
        let length = 8 + self.payload.len() as u16;
        let ([a, b], [c, d]) = (length.to_be_bytes(), (20 + length).to_be_bytes());
        let [e, f] = self.from.port().to_be_bytes();
        let start = match self.from.is_ipv6() {
            true => vec![0x86, 0xdd, 0x60, 0, 0, 0, a, b, 17, 64],
            false => vec![0x08, 0x00, 0x45, 0, c, d, e, f, 0, 0, 64, 17, 0, 0],
        };
        let udp = [self.from.port(), self.to.port(), length, 0].map(u16::to_be_bytes).concat();
        let (from, to) = (octets(self.from.ip()), octets(self.to.ip()));
        let mut frame = [&NODE_MAC[..], &VM_MAC, &start, &from, &to, &udp, &self.payload].concat();
        set_checksums(&mut frame, self.from.is_ipv6());
        frame
    }

    /// `None` unless it is UDP from port 53. Then its addresses, lengths and checksums must be right.
    fn read_reply(frame: &[u8]) -> Option<Self> {
        let is_ipv6 = match frame[12..] {
            [0x86, 0xdd, _, _, _, _, _, _, 17, ..] => true,
            [0x08, 0x00, _, _, _, _, _, _, _, _, _, 17, ..] => false,
            _ => return None,
        };
        let number = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
        let udp = Some(addresses_at(is_ipv6).end).filter(|&udp| number(udp) == 53)?;
        assert_eq!(frame[..12], [VM_MAC, NODE_MAC].concat());
        assert_eq!(usize::from(number(udp + 4)), frame.len() - udp);
        assert!(number(udp + 6) != 0 && udp_checksum(frame, is_ipv6) == 0, "{frame:02x?}");
        if is_ipv6 {
            assert_eq!(number(ETHERNET + 4), number(udp + 4));
        } else {
            assert_eq!(usize::from(number(ETHERNET + 2)), frame.len() - ETHERNET);
            assert_eq!(checksum(&frame[ETHERNET..udp]), 0);
        }
        let ip = |bytes: &[u8]| match <[u8; 4]>::try_from(bytes) {
            Ok(v4) => IpAddr::from(v4),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).unwrap()),
        };
        let addresses = &frame[addresses_at(is_ipv6)];
        let (from, to) = addresses.split_at(addresses.len() / 2);
        let (from, to) = ((ip(from), 53).into(), (ip(to), number(udp + 2)).into());
        Some(Self { from, to, payload: frame[udp + 8..].to_vec() })
    }
}
