//! New names at a fixed rate from one address, whatever becomes of them.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use super::dns::Query;
use super::loopback;
use super::names::Name;

/// Apart from those of the well-behaved clients.
const SOURCE: usize = 5000;
/// A flood that was held up does not make up for it all at once.
const LARGEST_BURST: u64 = 256;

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

    pub fn pour_while(&mut self, goes_on: impl Fn() -> bool) {
        while goes_on() {
            self.pour();
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Sends what has come due since the last call.
    fn pour(&mut self) {
        let scheduled = (self.start.elapsed().as_secs_f64() * self.per_second) as u64;
        for _ in 0..(scheduled - self.scheduled).min(LARGEST_BURST) {
            let query = Query::a(&Name::fresh().under(self.zone)).with_id(self.sent as u16);
            self.sent += u64::from(self.socket.send(query.bytes()).is_ok());
        }
        self.scheduled = scheduled;
    }
}
