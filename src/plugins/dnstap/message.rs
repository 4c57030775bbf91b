//! A dnstap message in Protocol Buffers. The numbers are those of dnstap.proto.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant, SystemTime};

use crate::dns::wire::Protocol;

#[derive(Clone, Copy)]
pub enum Kind {
    ClientQuery = 5,
    ClientResponse = 6,
    ForwarderQuery = 7,
    ForwarderResponse = 8,
}

impl Kind {
    pub fn is_reply(self) -> bool {
        matches!(self, Self::ClientResponse | Self::ForwarderResponse)
    }
}

#[derive(Clone, Copy)]
pub enum Transport {
    Udp = 1,
    Tcp = 2,
    Tls = 3,
    Https = 4,
    Quic = 7,
}

impl From<Protocol> for Transport {
    fn from(protocol: Protocol) -> Self {
        if protocol == Protocol::Udp { Self::Udp } else { Self::Tcp }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Peer {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
}

impl From<SocketAddr> for Peer {
    fn from(peer: SocketAddr) -> Self {
        Self { address: Some(peer.ip()), port: Some(peer.port()) }
    }
}

pub struct Message<'a> {
    pub kind: Kind,
    pub transport: Transport,
    pub asker: Peer,
    pub responder: Peer,
    pub asked: Instant,
    pub packet: Option<&'a [u8]>,
}

/// What a message says of its sender.
pub struct Envelope<'a> {
    pub identity: &'a [u8],
    pub version: &'a [u8],
    pub extra: &'a [u8],
}

impl Envelope<'_> {
    /// The message as a data frame of Frame Streams: its length, and then itself.
    pub fn frame(&self, message: &Message<'_>) -> Vec<u8> {
        const LENGTH: usize = size_of::<u32>();
        let message = message.encode();
        let mut output = Encoder(Vec::with_capacity(message.len() + 128));
        output.0.resize(LENGTH, 0);
        output.bytes(1, self.identity);
        output.bytes(2, self.version);
        if !self.extra.is_empty() {
            output.bytes(3, self.extra);
        }
        output.bytes(14, &message);
        // The type: it holds a message.
        output.number(15, 1);
        let mut frame = output.0;
        let length = (frame.len() - LENGTH) as u32;
        frame[..LENGTH].copy_from_slice(&length.to_be_bytes());
        frame
    }
}

impl Message<'_> {
    fn encode(&self) -> Vec<u8> {
        let mut output = Encoder(Vec::with_capacity(96 + self.packet.map_or(0, <[u8]>::len)));
        output.number(1, self.kind as u64);
        let is_ipv6 = self.asker.address.or(self.responder.address).is_some_and(|it| it.is_ipv6());
        output.number(2, if is_ipv6 { 2 } else { 1 });
        output.number(3, self.transport as u64);
        for (peer, address_field, port_field) in [(self.asker, 4, 6), (self.responder, 5, 7)] {
            match peer.address {
                Some(IpAddr::V4(address)) => output.bytes(address_field, &address.octets()),
                Some(IpAddr::V6(address)) => output.bytes(address_field, &address.octets()),
                None => {}
            }
            if let Some(port) = peer.port {
                output.number(port_field, port.into());
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        output.time(8, now.saturating_sub(self.asked.elapsed()));
        if self.kind.is_reply() {
            output.time(12, now);
        }
        if let Some(packet) = self.packet {
            output.bytes(if self.kind.is_reply() { 14 } else { 10 }, packet);
        }
        output.0
    }
}

/// A field's number must be below 16, so that it fits in one byte with its wire type.
struct Encoder(Vec<u8>);

impl Encoder {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn number(&mut self, field: u8, value: u64) {
        self.0.push(field << 3);
        self.varint(value);
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.0.push(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// The seconds, and in the next field the nanoseconds.
    fn time(&mut self, field: u8, since_epoch: Duration) {
        self.number(field, since_epoch.as_secs());
        self.0.push((field + 1) << 3 | 5);
        self.0.extend(since_epoch.subsec_nanos().to_le_bytes());
    }
}
