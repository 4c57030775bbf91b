//! A client that asks one question at a time, and sleeps until the reply as a stub resolver does.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, bail};

use super::dns::{self, Query, Verdict};
use super::loopback;

pub struct Client {
    transport: Transport,
    last_id: u16,
    reply: Vec<u8>,
}

enum Transport {
    Udp(UdpSocket),
    Tcp(TcpStream),
}

impl Client {
    pub fn udp(client: usize, server: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let socket = loopback::udp_client(client, server)?;
        socket.set_read_timeout(Some(timeout))?;
        Ok(Self { transport: Transport::Udp(socket), last_id: 0, reply: Vec::new() })
    }

    pub fn tcp(client: usize, server: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let stream = loopback::tcp_client(client, server)?;
        stream.set_read_timeout(Some(timeout))?;
        Ok(Self { transport: Transport::Tcp(stream), last_id: 0, reply: Vec::new() })
    }

    /// An error means that no reply came.
    pub fn ask(&mut self, query: &Query) -> io::Result<Verdict> {
        self.last_id = self.last_id.wrapping_add(1);
        let query = query.with_id(self.last_id);
        match &mut self.transport {
            Transport::Udp(socket) => {
                socket.send(query.bytes())?;
                self.reply.resize(dns::MAX_MESSAGE, 0);
                let mut len = socket.recv(&mut self.reply)?;
                // Replies to queries that we gave up on may still arrive.
                while dns::id(&self.reply[..len]) != Some(self.last_id) {
                    len = socket.recv(&mut self.reply)?;
                }
                self.reply.truncate(len);
            }
            Transport::Tcp(stream) => {
                let mut framed = Vec::new();
                dns::frame(query.bytes(), &mut framed);
                stream.write_all(&framed)?;
                let mut len = [0; 2];
                stream.read_exact(&mut len)?;
                self.reply.resize(u16::from_be_bytes(len).into(), 0);
                stream.read_exact(&mut self.reply)?;
            }
        }
        Ok(query.check_reply(&self.reply))
    }

    /// Whether the server has closed the connection.
    pub fn was_closed(&self) -> bool {
        match &self.transport {
            Transport::Udp(_) => false,
            Transport::Tcp(stream) => match stream.peek(&mut [0]) {
                Ok(len) => len == 0,
                Err(error) => error.kind() != io::ErrorKind::WouldBlock,
            },
        }
    }

    /// Whether the right answer came. A wrong one is an error.
    pub fn is_answered(&mut self, query: &Query) -> Result<bool> {
        match self.ask(query) {
            Ok(Verdict::Right) => Ok(true),
            Ok(Verdict::Failed) | Err(_) => Ok(false),
            Ok(Verdict::Wrong) => bail!(query.describe_mismatch(&self.reply)),
        }
    }
}
