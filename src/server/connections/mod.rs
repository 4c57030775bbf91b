//! Limits on the number and the memory of client connections, for both DNS and HTTP.
//!
//! A new connection is always accepted, and a buffer may always grow. Over a limit, connections of
//! the address that uses the most are closed, so a greedy client harms only itself.

mod account;
mod eviction;
mod late_replies;
pub mod tls;

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::account::TotalBytes;
pub use self::account::{Account, Use};
use self::eviction::Candidate;
pub use self::late_replies::Tag;
use crate::support::log;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// For all connections together.
    pub bytes: usize,
    /// The fixed cost of a connection, on top of the buffers that it reports.
    pub bytes_each: usize,
}

impl Limits {
    pub const NONE: Self = Self { connections: usize::MAX, bytes: usize::MAX, bytes_each: 0 };
}

pub struct Connections {
    limits: Limits,
    total: TotalBytes,
    open: Mutex<OpenConnections>,
}

#[derive(Default)]
struct OpenConnections {
    /// Each client's connections by serial number, so oldest first.
    by_client: HashMap<IpAddr, BTreeMap<u64, OpenConnection>>,
    len: usize,
    last_number: u64,
    /// The part of the total that evicted connections will free when their tasks next run.
    evicted_bytes: usize,
    last_warning: Option<Instant>,
}

struct OpenConnection {
    account: Arc<Account>,
    /// Dropping it ends the connection's task.
    _evict: oneshot::Sender<()>,
}

/// A connection's registration under the limits, released on drop.
pub struct Admitted {
    pub account: Arc<Account>,
    client: IpAddr,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl Connections {
    pub fn new(limits: Limits) -> Self {
        Self { limits, total: TotalBytes::default(), open: Mutex::default() }
    }

    pub fn len(&self) -> usize {
        self.open.lock().len
    }

    pub fn admit(self: &Arc<Self>, client: IpAddr) -> Admitted {
        self.admit_within(client, self.limits.connections)
    }

    /// For a limit on the number of connections, at least 1, that a reload may change.
    pub fn admit_within(self: &Arc<Self>, client: IpAddr, limit: usize) -> Admitted {
        let account = Arc::new(Account::new(self.clone()));
        let (_evict, evicted) = oneshot::channel();
        let mut open = self.open.lock();
        while open.len >= limit.max(1) {
            open.evict_oldest_of_busiest_client();
        }
        open.len += 1;
        open.last_number += 1;
        let number = open.last_number;
        let connection = OpenConnection { account: account.clone(), _evict };
        open.by_client.entry(client).or_default().insert(number, connection);
        drop(open);
        account.report(Use::Task, self.limits.bytes_each);
        Admitted { account, client, number, evicted }
    }

    pub fn evict_one(&self) {
        self.open.lock().evict_oldest_of_busiest_client();
    }

    fn is_over_limit(&self) -> bool {
        self.total.get() > self.limits.bytes
    }

    /// Call after every increase of the total, with no account locked.
    fn enforce_byte_limit(&self) {
        if !self.is_over_limit() {
            return;
        }
        let mut open = self.open.lock();
        let left = |open: &OpenConnections| self.total.get().saturating_sub(open.evicted_bytes);
        if left(&open) <= self.limits.bytes {
            return;
        }
        // Ranking reads every connection, so free an extra eighth to do it less often.
        let target = self.limits.bytes - self.limits.bytes / 8;
        let mut victims = eviction::victims(open.candidates().collect());
        let mut heaviest = None;
        while left(&open) > target
            && let Some((client, number)) = victims.next()
        {
            heaviest.get_or_insert(client);
            open.evict(client, number);
        }
        super::heap::check_soon();
        if let Some(client) = heaviest
            && open.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            open.last_warning = Some(Instant::now());
            let mebibytes = self.limits.bytes >> 20;
            log::warning!(
                "client connections hold over {mebibytes} MiB: closing some, first those of {client}"
            );
        }
    }
}

impl OpenConnections {
    fn candidates(&self) -> impl Iterator<Item = (IpAddr, Vec<Candidate>)> {
        self.by_client.iter().map(|(&client, own)| {
            (client, own.iter().map(|(&number, it)| it.account.candidate(number)).collect())
        })
    }

    fn evict_oldest_of_busiest_client(&mut self) {
        let oldest = self.by_client.iter().filter_map(|(&client, own)| {
            Some((std::cmp::Reverse(own.len()), *own.first_key_value()?.0, client))
        });
        if let Some((_, number, client)) = oldest.min() {
            self.evict(client, number);
        }
    }

    /// Does nothing if the connection has already been evicted.
    fn evict(&mut self, client: IpAddr, number: u64) {
        let Some(own) = self.by_client.get_mut(&client) else { return };
        let Some(connection) = own.remove(&number) else { return };
        if own.is_empty() {
            self.by_client.remove(&client);
        }
        self.len -= 1;
        self.evicted_bytes += connection.account.close();
    }
}

impl Admitted {
    /// Runs `connection` until it ends or is evicted.
    pub fn during(mut self, connection: impl Future) -> impl Future<Output = ()> {
        let mut connection = Box::pin(connection);
        poll_fn(move |context| {
            if Pin::new(&mut self.evicted).poll(context).is_ready() {
                return Poll::Ready(());
            }
            // Yield until evicted connections have freed their buffers. Otherwise every task that
            // is scheduled before them could grow its own, further over the limit.
            if self.account.connections.is_over_limit() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            connection.as_mut().poll(context).map(drop)
        })
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let connections = &self.account.connections;
        let mut open = connections.open.lock();
        open.evict(self.client, self.number);
        let bytes = self.account.close();
        open.evicted_bytes -= bytes;
        connections.total.subtract(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    fn admit<const N: usize>(
        connections: usize,
        hosts: [u8; N],
    ) -> (Arc<Connections>, [Admitted; N]) {
        let all =
            Arc::new(Connections::new(Limits { connections, bytes: 100_000, bytes_each: 100 }));
        let admitted = hosts.map(|host| all.admit([127, 0, 0, host].into()));
        (all, admitted)
    }

    fn is_evicted(one: &mut Admitted) -> bool {
        one.evicted.try_recv() == Err(oneshot::error::TryRecvError::Closed)
    }

    #[test]
    fn the_client_with_most_connections_loses_its_oldest() {
        let (connections, mut admitted) = admit(3, [1, 2, 2, 3]);
        assert_eq!(admitted.each_mut().map(is_evicted), [false, true, false, false]);
        assert_eq!(connections.len(), 3);
        drop(admitted);
        assert_eq!((connections.len(), connections.total.get()), (0, 0));
    }

    #[test]
    fn no_connection_runs_until_an_evicted_one_has_freed_its_bytes() {
        let (_connections, [mut heavy, light]) = admit(9, [1, 2]);
        heavy.account.report(Use::Buffers, 90_000);
        light.account.report(Use::Buffers, 20_000);
        assert!(is_evicted(&mut heavy));

        let (mut task, context) =
            (pin!(light.during(async {})), &mut Context::from_waker(Waker::noop()));
        assert!(task.as_mut().poll(context).is_pending());
        drop(heavy);
        assert!(task.poll(context).is_ready());
    }

    #[test]
    fn late_replies_are_freed_by_the_eviction_itself() {
        let (connections, [mut not_reading]) = admit(9, [1]);
        for byte in 0..50 {
            not_reading.account.push_late_reply(0, Some(vec![byte; 30_000]));
            assert!(!connections.is_over_limit());
        }
        assert!(is_evicted(&mut not_reading));
        assert_eq!(connections.total.get(), 100);
    }
}
