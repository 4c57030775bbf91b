//! One query to one server, for use off the hot path, and the files that name the host's servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::wire::{Flag, MAX_MESSAGE, Message, bare_error, header, same_question};

pub const ETC_RESOLV_CONF: &str = "/etc/resolv.conf";
/// The servers that systemd-resolved forwards to.
pub const RESOLVED_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
/// Where systemd-resolved listens, on port 53.
const RESOLVED_STUBS: [Ipv4Addr; 2] = [Ipv4Addr::new(127, 0, 0, 53), Ipv4Addr::new(127, 0, 0, 54)];
/// Where the host names its own servers, in the order in which to ask them.
pub const RESOLV_CONFS: [&str; 2] = [ETC_RESOLV_CONF, RESOLVED_RESOLV_CONF];

pub const HOSTS_FILE: &str = "/etc/hosts";
/// Some four million lines of usual length.
pub const MAX_HOSTS_MEBIBYTES: u64 = 128;
const REPEAT_INTERVAL: Duration = Duration::from_millis(700);

pub fn is_resolved_stub(ip: IpAddr) -> bool {
    RESOLVED_STUBS.iter().any(|stub| ip == *stub)
}

/// Asks one server under a random ID, over TCP if the reply is truncated. Any reply code is `Ok`.
///
/// The reply has the ID of `query` again.
pub async fn ask(server: SocketAddr, query: &[u8], timeout: Duration) -> io::Result<Vec<u8>> {
    ask_over(Protocol::Udp, server, query, timeout).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// With TCP after a truncated reply.
    Udp,
    Tcp,
}

/// Like [`ask`], with a choice of the protocol to start with.
pub async fn ask_over(
    protocol: Protocol,
    server: SocketAddr,
    query: &[u8],
    timeout: Duration,
) -> io::Result<Vec<u8>> {
    let parsed = Message::parse(query).ok().filter(|_| query.len() <= MAX_MESSAGE);
    let question = &query[header::LEN..parsed.ok_or(io::ErrorKind::InvalidInput)?.question_end()];
    let mut sent = query.to_vec();
    header::set_id(&mut sent, rand::random());
    let is_reply = |reply: &[u8]| {
        header::flag(reply, Flag::Response)
            && header::id(reply) == header::id(&sent)
            && (same_question(question, reply) || bare_error(reply).is_some())
    };
    let asking = async {
        if protocol == Protocol::Udp {
            let reply = over_udp(server, &sent, is_reply).await?;
            if !header::flag(&reply, Flag::Truncated) {
                return Ok(reply);
            }
        }
        over_tcp(server, &sent, is_reply).await
    };
    let mut reply = tokio::time::timeout(timeout, asking).await.map_err(|_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("no reply within {timeout:?}"))
    })??;
    header::set_id(&mut reply, header::id(query));
    Ok(reply)
}

async fn over_udp(
    server: SocketAddr,
    query: &[u8],
    is_reply: impl Fn(&[u8]) -> bool,
) -> io::Result<Vec<u8>> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    let (mut buffer, mut sends) = (vec![0; MAX_MESSAGE], tokio::time::interval(REPEAT_INTERVAL));
    loop {
        tokio::select! {
            _ = sends.tick() => drop(socket.send(query).await?),
            length = socket.recv(&mut buffer) => {
                let reply = &buffer[..length?];
                if is_reply(reply) {
                    return Ok(reply.to_vec());
                }
            }
        }
    }
}

async fn over_tcp(
    server: SocketAddr,
    query: &[u8],
    is_reply: impl Fn(&[u8]) -> bool,
) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&(query.len() as u16).to_be_bytes(), query].concat()).await?;
    loop {
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        if is_reply(&reply) {
            return Ok(reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::dns::wire::{Name, Owner, Query, Rcode, RecordType, Reply, Section, build_query};
    use crate::support::task::Task;

    const TIMEOUT: Duration = Duration::from_secs(30);
    const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

    fn reply_to(packet: &[u8], rcode: Rcode) -> Vec<u8> {
        let query = Query::parse(packet).unwrap();
        let mut bytes = Vec::new();
        let mut reply = Reply::new(&mut bytes, &query, rcode);
        if rcode == Rcode::NOERROR && query.qtype == RecordType::A {
            reply.address(Section::Answer, Owner::Question, 5, ADDRESS);
        }
        bytes
    }

    fn serve(socket: UdpSocket, replies: fn(&[u8]) -> Vec<Vec<u8>>) -> (SocketAddr, Task) {
        let address = socket.local_addr().unwrap();
        let serving = async move {
            let mut packet = [0; 512];
            while let Ok((length, peer)) = socket.recv_from(&mut packet).await {
                for reply in replies(&packet[..length]) {
                    socket.send_to(&reply, peer).await.unwrap();
                }
            }
        };
        (address, Task::spawn(serving))
    }

    async fn socket() -> UdpSocket {
        UdpSocket::bind("127.0.0.1:0").await.unwrap()
    }

    fn query(name: &str) -> Vec<u8> {
        build_query(name.parse::<Name>().unwrap().as_ref(), RecordType::A)
    }

    #[tokio::test]
    async fn replies_to_anything_else_are_skipped() {
        let (server, _task) = serve(socket().await, |packet| {
            let mut wrong_id = reply_to(packet, Rcode::REFUSED);
            header::set_id(&mut wrong_id, !header::id(packet));
            let mut wrong_name = reply_to(&query("b.test"), Rcode::REFUSED);
            header::set_id(&mut wrong_name, header::id(packet));
            vec![vec![1], packet.to_vec(), wrong_id, wrong_name, reply_to(packet, Rcode::NOERROR)]
        });
        let reply = ask(server, &query("a.test"), TIMEOUT).await.unwrap();
        assert_eq!(reply, reply_to(&query("a.test"), Rcode::NOERROR));
    }

    #[tokio::test]
    async fn a_truncated_reply_is_fetched_over_tcp() {
        let (udp, tcp) = loop {
            let udp = socket().await;
            if let Ok(tcp) = TcpListener::bind(udp.local_addr().unwrap()).await {
                break (udp, tcp);
            }
        };
        let (server, _udp) = serve(udp, |packet| {
            let mut reply = reply_to(packet, Rcode::REFUSED);
            header::set_flag(&mut reply, Flag::Truncated, true);
            vec![reply]
        });
        let _tcp = Task::spawn(async move {
            let (mut stream, _) = tcp.accept().await.unwrap();
            let mut packet = vec![0; stream.read_u16().await.unwrap().into()];
            stream.read_exact(&mut packet).await.unwrap();
            let reply = reply_to(&packet, Rcode::NOERROR);
            stream.write_u16(reply.len() as u16).await.unwrap();
            stream.write_all(&reply).await.unwrap();
        });
        let reply = ask(server, &query("a.test"), TIMEOUT).await.unwrap();
        assert_eq!(reply, reply_to(&query("a.test"), Rcode::NOERROR));
    }
}
