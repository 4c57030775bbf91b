//! A DNS client that never retries, so that a lost query fails the test.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::{A, Message, MessageExt, TIMEOUT, eventually, fresh_name, query};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Udp,
    Tcp,
}

/// Where and how to ask. Each question gets a socket of its own.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    server: SocketAddr,
    protocol: Protocol,
    source: Option<IpAddr>,
    timeout: Duration,
}

impl Client {
    pub fn new(server: SocketAddr, protocol: Protocol) -> Self {
        Self { server, protocol, source: None, timeout: TIMEOUT }
    }

    pub fn udp(server: SocketAddr) -> Self {
        Self::new(server, Protocol::Udp)
    }

    pub fn tcp(server: SocketAddr) -> Self {
        Self::new(server, Protocol::Tcp)
    }

    /// Asks from this address. All of 127.0.0.0/8 is local.
    pub fn source(self, address: &str) -> Self {
        Self { source: Some(address.parse().unwrap()), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Asks for a name's A records, with EDNS.
    #[track_caller]
    pub fn lookup(&self, name: &str) -> Message {
        self.ask(&query(name, A).with_edns(1232))
    }

    #[track_caller]
    pub fn ask(&self, query: &Message) -> Message {
        self.connect().ask(query)
    }

    /// Waits until a new name under `zone` gets this address. Which upstream answers any one query
    /// is not certain on a busy machine, where a late reply makes the daemon ask the next.
    #[track_caller]
    pub fn wait_for_answer(&self, zone: &str, address: &str) {
        let what = format!("names under {zone} to resolve to {address}");
        eventually(&what, || self.lookup(&fresh_name(zone)).ips() == [address]);
    }

    /// The reply, unless the server is absent or silent.
    pub fn try_ask(&self, query: &Message) -> Option<Message> {
        self.ask_bytes(&query.bytes()).map(|reply| Message::from_vec(&reply).unwrap())
    }

    pub fn ask_bytes(&self, query: &[u8]) -> Option<Vec<u8>> {
        let connection = self.try_connect().ok()?;
        connection.send_bytes(query).ok()?;
        connection.receive_bytes().ok()
    }

    /// Sends a query and leaves the reply to be received later.
    #[track_caller]
    pub fn send(&self, query: &Message) -> Connection {
        let connection = self.connect();
        connection.send(query);
        connection
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        self.try_connect().expect("cannot connect")
    }

    pub fn try_connect(&self) -> io::Result<Connection> {
        let kind = if self.protocol == Protocol::Udp { Type::DGRAM } else { Type::STREAM };
        let socket = Socket::new(Domain::for_address(self.server), kind, None)?;
        if let Some(source) = self.source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect_timeout(&self.server.into(), self.timeout)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        Ok(match self.protocol {
            Protocol::Udp => Connection::Udp(socket.into()),
            Protocol::Tcp => {
                socket.set_tcp_nodelay(true)?;
                Connection::Tcp(socket.into())
            }
        })
    }
}

/// A connected socket, which therefore takes replies only from the address that it asked.
pub enum Connection {
    Udp(UdpSocket),
    Tcp(TcpStream),
}

impl Connection {
    #[track_caller]
    pub fn ask(&self, query: &Message) -> Message {
        self.send(query);
        let reply = self.receive();
        assert_eq!(reply.id, query.id, "the reply is to another query: {reply}");
        reply
    }

    #[track_caller]
    pub fn send(&self, query: &Message) {
        self.send_bytes(&query.bytes()).expect("cannot send");
    }

    #[track_caller]
    pub fn receive(&self) -> Message {
        Message::from_vec(&self.receive_bytes().expect("no reply")).expect("a malformed reply")
    }

    pub fn send_bytes(&self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Udp(socket) => socket.send(message).map(drop),
            Self::Tcp(stream) => (&*stream).write_all(&framed(message)),
        }
    }

    pub fn receive_bytes(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Udp(socket) => {
                let mut buffer = [0; u16::MAX as usize];
                loop {
                    match socket.recv(&mut buffer) {
                        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                        result => return Ok(buffer[..result?].to_vec()),
                    }
                }
            }
            Self::Tcp(stream) => read_framed(stream),
        }
    }

    /// Waits until the server closes a TCP connection, which must have nothing left to read.
    #[track_caller]
    pub fn expect_end(&self) {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        let outcome = self.receive_bytes().map_err(|error| error.kind());
        assert!(matches!(outcome, Err(UnexpectedEof | ConnectionReset)), "still open: {outcome:?}");
    }

    /// Whether a TCP connection that has nothing to read is still open. Leaves it non-blocking.
    pub fn is_open(&self) -> bool {
        let mut stream = self.stream();
        stream.set_nonblocking(true).unwrap();
        stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The TCP stream, for writing parts of messages or closing one half.
    pub fn stream(&self) -> &TcpStream {
        match self {
            Self::Tcp(stream) => stream,
            Self::Udp(_) => panic!("not a TCP connection"),
        }
    }
}

/// A message behind its length, as TCP and TLS carry it.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&u16::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
}

pub fn read_framed(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}
