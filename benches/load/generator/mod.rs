//! Ways to put a server under load. Those that fill a [`LoadStats`] stop at the first wrong reply.

pub mod dnsperf;
pub mod steady;
pub mod tcp;
pub mod udp;

use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, bail};

use crate::common::client::Client;
use crate::common::dns::{Query, Verdict};
use crate::common::interrupt;
use crate::common::server::Server;

/// Queries in flight: three full batches, which still fit a socket buffer of the default size.
pub const WINDOW: usize = 192;
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// How long filling a cache may take.
pub const FILL_TIMEOUT: Duration = Duration::from_secs(300);

/// The results of one period of load.
#[derive(Default)]
pub struct LoadStats {
    pub right: u64,
    /// Lost, SERVFAIL or REFUSED.
    pub unanswered: u64,
    /// Until the last right reply, so that waiting for a lost one does not count.
    pub elapsed: Duration,
    pub latencies: Vec<Duration>,
}

impl LoadStats {
    fn check_reply(&mut self, query: &Query, reply: &[u8], latency: Duration) -> Result<()> {
        match query.check_reply(reply) {
            Verdict::Right => self.count_right(latency),
            Verdict::Failed => self.unanswered += 1,
            Verdict::Wrong => bail!(query.describe_mismatch(reply)),
        }
        Ok(())
    }

    fn count_right(&mut self, latency: Duration) {
        self.right += 1;
        self.latencies.push(latency);
    }

    /// Asks one question, and sleeps until the reply.
    pub fn ask(&mut self, client: &mut Client, query: &Query) -> Result<()> {
        let asked = Instant::now();
        if client.is_answered(query)? {
            self.count_right(asked.elapsed());
        } else {
            self.unanswered += 1;
        }
        Ok(())
    }
}

/// How a generator waits for replies to gather.
///
/// It never sleeps on its sockets: the server would pay for waking it, in every `send`.
#[derive(Clone, Copy)]
pub enum Pause {
    Spin,
    /// For a generator that shares its core with the server.
    Sleep,
}

impl Pause {
    /// Well below the time that the fastest server needs for one window.
    const LENGTH: Duration = Duration::from_micros(20);

    fn take(self) {
        match self {
            Self::Sleep => thread::sleep(Self::LENGTH),
            Self::Spin => {
                let start = Instant::now();
                while start.elapsed() < Self::LENGTH {
                    hint::spin_loop();
                }
            }
        }
    }
}

pub fn one_at_a_time(
    server: &Server,
    queries: impl Iterator<Item = Query>,
    length: Duration,
) -> Result<LoadStats> {
    let mut client = Client::udp(0, server.address(), TIMEOUT)?;
    let mut stats = LoadStats::default();
    let start = Instant::now();
    for query in queries.take_while(|_| start.elapsed() < length) {
        interrupt::check()?;
        stats.ask(&mut client, &query)?;
    }
    stats.elapsed = start.elapsed();
    Ok(stats)
}
