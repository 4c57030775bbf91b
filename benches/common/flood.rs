//! New names at a fixed rate from one address, without waiting for replies.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use super::dns::Query;
use super::loopback;
use super::names::Name;

/// The client number of the source address, which no well-behaved client uses.
const SOURCE: usize = 5000;
/// Limits the catching up after the sending thread was delayed.
const MAX_BURST: u64 = 256;

pub struct Flood {
    socket: UdpSocket,
    zone: &'static str,
    per_second: f64,
    start: Instant,
    scheduled: u64,
    pub sent: u64,
}

impl Flood {
    pub fn new(server: SocketAddr, zone: &'static str, per_second: f64) -> io::Result<Self> {
        let socket = loopback::udp_client(SOURCE, server)?;
        Ok(Self { socket, zone, per_second, start: Instant::now(), scheduled: 0, sent: 0 })
    }

    pub fn send_while(&mut self, is_running: impl Fn() -> bool) {
        while is_running() {
            self.send_due();
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Sends what has come due since the last call.
    fn send_due(&mut self) {
        let scheduled = (self.start.elapsed().as_secs_f64() * self.per_second) as u64;
        for _ in 0..(scheduled - self.scheduled).min(MAX_BURST) {
            let query = Query::a(&Name::fresh().under(self.zone)).with_id(self.sent as u16);
            self.sent += u64::from(self.socket.send(query.bytes()).is_ok());
        }
        self.scheduled = scheduled;
    }
}
