//! DNS over QUIC (RFC 9250).

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint, RecvStream, TransportConfig, VarInt};

use super::dial::Dial;
use super::multiplex::{AskError, StreamConnection, io_error};
use crate::dns::wire::{Message, OptionCode, push_opt, strip_opt};

const ALPN: &[u8] = b"doq";
const REQUEST_CANCELLED: VarInt = VarInt::from_u32(3);

/// The query without its edns-tcp-keepalive option, if it has one. A server must treat that option
/// as a protocol error, so one client could otherwise close the shared connection. The forwarder
/// has removed it already, except from a signed query.
fn without_keepalive(query: &[u8]) -> Option<Vec<u8>> {
    let edns = Message::parse(query).ok()?.edns()?;
    edns.option(OptionCode::TCP_KEEPALIVE)?;
    let mut query = query.to_vec();
    strip_opt(&mut query).ok()?;
    let others = edns.options().filter(|(code, _)| *code != OptionCode::TCP_KEEPALIVE);
    push_opt(&mut query, edns.udp_size, edns.dnssec_ok, others);
    Some(query)
}

/// A QUIC connection with its own UDP socket, which closes when this is dropped.
pub(super) struct DoqClient(quinn::Connection);

impl DoqClient {
    pub async fn open(dial: Dial) -> io::Result<Self> {
        let tls = QuicClientConfig::try_from(dial.tls_config(&[ALPN])?).map_err(io_error)?;
        let mut transport = TransportConfig::default();
        // Only clients open streams.
        transport.max_concurrent_bidi_streams(0u8.into()).max_concurrent_uni_streams(0u8.into());
        let mut config = ClientConfig::new(Arc::new(tls));
        config.transport_config(Arc::new(transport));

        let any: IpAddr = match dial.address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let endpoint = Endpoint::client((dial.source.unwrap_or(any), 0).into())?;
        let handshake = endpoint
            .connect_with(config, dial.address, &dial.server_name()?.to_str())
            .map_err(io_error)?;
        let failed = |error| io::Error::other(format!("QUIC handshake: {error}"));
        handshake.await.map(Self).map_err(failed)
    }

    async fn over_new_stream(&self, query: &[u8]) -> io::Result<Vec<u8>> {
        let length = u16::try_from(query.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
        let (mut send, receive) = self.0.open_bi().await.map_err(io_error)?;
        let mut awaited = AwaitedReply { stream: receive, arrived: false };
        send.write_all(&[&length.to_be_bytes(), query].concat()).await.map_err(io_error)?;
        send.finish().map_err(io_error)?;

        let mut length = [0; 2];
        awaited.stream.read_exact(&mut length).await.map_err(io_error)?;
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        awaited.stream.read_exact(&mut reply).await.map_err(io_error)?;
        awaited.arrived = true;
        Ok(reply)
    }
}

impl StreamConnection for DoqClient {
    fn is_closed(&self) -> bool {
        self.0.close_reason().is_some()
    }

    async fn ask(&self, query: &[u8]) -> Result<Vec<u8>, AskError> {
        let fault = |error| {
            if self.is_closed() { AskError::Connection(error) } else { AskError::Query(error) }
        };
        self.over_new_stream(without_keepalive(query).as_deref().unwrap_or(query))
            .await
            .map_err(fault)
    }
}

/// Tells the server to cancel the query, if dropped before the reply arrives.
struct AwaitedReply {
    stream: RecvStream,
    arrived: bool,
}

impl Drop for AwaitedReply {
    fn drop(&mut self) {
        if !self.arrived {
            let _ = self.stream.stop(REQUEST_CANCELLED);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dns::wire::{NameRef, RecordType, build_query};

    fn query_with(options: &[(OptionCode, &[u8])]) -> Vec<u8> {
        let mut query = build_query(NameRef::ROOT, RecordType::NS);
        push_opt(&mut query, 1232, true, options.iter().copied());
        query
    }

    #[test]
    fn only_the_keepalive_option_is_removed() {
        let cookie = (OptionCode::COOKIE, b"12345678".as_slice());
        let both = query_with(&[(OptionCode::TCP_KEEPALIVE, &[]), cookie]);
        assert_eq!(without_keepalive(&both), Some(query_with(&[cookie])));
        assert_eq!(without_keepalive(&query_with(&[cookie])), None);
    }
}
