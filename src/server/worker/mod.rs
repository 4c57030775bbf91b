//! The workers: one thread for each core, with its own runtime, sockets and forwarder.

mod accept;
mod state;
mod tcp;
mod udp;

use std::io;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::sync::{mpsc, oneshot, watch};

use self::state::{Waiter, Worker, shielded};
use super::connections::{Connections, Limits};
use super::listen::sockets::Pair;
use crate::chain::Listener;
use crate::support::metrics::{self, Family, Gauge};
use crate::support::task::Task;
use crate::sys::BATCH;
use crate::upstream::{
    Allowance, Arrivals, Claims, Forwarder, MAX_WORKERS, MONITOR_WORKER, Mail, Route, Transports,
};

/// How much mail that clients have caused may wait for one worker.
const MAX_BACKLOG: usize = 4096;
const MAX_CONNECTIONS: usize = 2048;
/// What all clients' TCP and TLS connections may hold.
const MAX_CONNECTION_BYTES: usize = 22 << 20;
/// A connection's task and socket, without its buffers.
const BYTES_PER_CONNECTION: usize = 3 << 10;
/// For clients' connections. The rest are for upstreams, files and HTTP.
const SHARE_OF_DESCRIPTORS: usize = 3;

static PENDING: Family<Gauge> =
    Family::gauge("unloop_pending_queries", "Queries that are waiting for an upstream.", &[]);
static CONNECTIONS: Family<Gauge> =
    Family::gauge("unloop_tcp_connections", "Open TCP and TLS connections from clients.", &[]);

/// A handle on all the workers.
#[derive(Clone)]
pub struct Crew {
    mailboxes: Arc<[Mailbox]>,
    connections: Arc<Connections>,
}

#[repr(align(128))]
struct Mailbox {
    orders: mpsc::UnboundedSender<Order>,
    backlog: AtomicUsize,
    waiting_clients: AtomicUsize,
}

enum Order {
    Mail(Mail<Waiter>),
    Serve(Post),
    /// Routes have changed, so some upstreams may be gone.
    Tidy,
    Report(oneshot::Sender<()>),
}

impl Order {
    fn weight(&self) -> usize {
        if let Self::Mail(mail) = self { mail.weight() } else { 1 }
    }
}

/// Sockets for a worker to serve, until the other end of `closing` is dropped.
pub struct Post {
    pub listener: Arc<ArcSwap<Listener>>,
    pub sockets: Pair,
    pub closing: watch::Receiver<()>,
}

impl Crew {
    pub fn start(count: Option<NonZeroUsize>, descriptors: usize) -> anyhow::Result<Self> {
        // This heeds both the affinity mask and a cgroup's CPU quota.
        let count = count.or(std::thread::available_parallelism().ok());
        let count = count.map_or(1, NonZeroUsize::get).min(MAX_WORKERS);
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| mpsc::unbounded_channel()).unzip();
        let mailbox = |orders| Mailbox { orders, backlog: 0.into(), waiting_clients: 0.into() };
        let connections = (descriptors / SHARE_OF_DESCRIPTORS).clamp(1, MAX_CONNECTIONS);
        let limits =
            Limits { connections, bytes: MAX_CONNECTION_BYTES, bytes_each: BYTES_PER_CONNECTION };
        let crew = Self {
            mailboxes: senders.into_iter().map(mailbox).collect(),
            connections: Arc::new(Connections::new(limits)),
        };
        let claims = Arc::new(Claims::new(count, rand::random()));
        let allowance = Allowance::new(descriptors);
        for (index, orders) in receivers.into_iter().enumerate() {
            let (crew, claims, allowance) = (crew.clone(), claims.clone(), allowance.clone());
            let (report, started) = std::sync::mpsc::channel();
            let thread = std::thread::Builder::new().name(format!("worker-{index}"));
            let spawned = thread.spawn(move || {
                let ready = || _ = report.send(Ok(()));
                let _ = report.send(work(
                    index,
                    crew,
                    claims,
                    allowance,
                    descriptors / count,
                    orders,
                    ready,
                ));
            });
            spawned
                .and_then(|_| started.recv().map_err(io::Error::other)?)
                .context("cannot start a worker")?;
        }
        let (pending, connections) = (crew.clone(), crew.connections.clone());
        PENDING.with(&[]).follow(move || Some(pending.waiting_clients() as f64));
        CONNECTIONS.with(&[]).follow(move || Some(connections.len() as f64));
        Ok(crew)
    }

    pub fn len(&self) -> usize {
        self.mailboxes.len()
    }

    /// Gives a listener's pair of sockets number `position` to its worker.
    pub fn assign(&self, position: usize, post: Post) {
        self.order(position % self.len(), Order::Serve(post));
    }

    /// Says which routes are in force, so that they are probed.
    pub fn watch(&self, routes: &[Arc<Route>]) {
        self.order(MONITOR_WORKER, Order::Mail(Mail::watch(routes.to_vec())));
        (0..self.len()).for_each(|worker| self.order(worker, Order::Tidy));
    }

    /// Waits until every worker has carried out its orders so far. Says whether all are alive.
    pub async fn roll_call(&self) -> bool {
        for worker in 0..self.len() {
            let (report, reported) = oneshot::channel();
            self.order(worker, Order::Report(report));
            if reported.await.is_err() {
                return false;
            }
        }
        true
    }

    /// Waits until no client is left.
    pub async fn until_idle(&self, poll: Duration) {
        // Twice, because a query that is between two workers is counted by neither.
        let mut idle_polls = 0;
        while idle_polls < 2 && self.roll_call().await {
            let is_idle = self.waiting_clients() == 0 && self.connections.len() == 0;
            idle_polls = if is_idle { idle_polls + 1 } else { 0 };
            tokio::time::sleep(poll).await;
        }
    }

    fn waiting_clients(&self) -> usize {
        self.mailboxes.iter().map(|mailbox| mailbox.waiting_clients.load(Relaxed)).sum()
    }

    fn order(&self, worker: usize, order: Order) {
        self.mailboxes[worker].backlog.fetch_add(order.weight(), Relaxed);
        let _ = self.mailboxes[worker].orders.send(order);
    }

    /// Gives the mail back if it is expendable and the worker lags.
    fn deliver(&self, worker: usize, mail: Mail<Waiter>) -> Result<(), Mail<Waiter>> {
        if mail.is_expendable() && self.mailboxes[worker].backlog.load(Relaxed) >= MAX_BACKLOG {
            return Err(mail);
        }
        self.order(worker, Order::Mail(mail));
        Ok(())
    }
}

/// A worker's thread. It ends only with the process.
fn work(
    index: usize,
    crew: Crew,
    claims: Arc<Claims>,
    allowance: Arc<Allowance>,
    descriptors: usize,
    mut orders: mpsc::UnboundedReceiver<Order>,
    ready: impl FnOnce(),
) -> io::Result<()> {
    metrics::claim_stripe();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    runtime.block_on(async {
        let (transports, arrivals) = Transports::new(descriptors, allowance)?;
        let worker = Worker::new(
            index,
            crew.clone(),
            Forwarder::new(index, claims, transports, rand::make_rng()),
        );
        let arrivals = Rc::new(arrivals);
        let _tasks = [
            Task::spawn_local(collect_datagrams(worker.clone(), arrivals.clone())),
            Task::spawn_local(collect_events(worker.clone(), arrivals)),
            Task::spawn_local(worker.clone().keep_time()),
        ];
        ready();
        let mut batch = Vec::new();
        while orders.recv_many(&mut batch, BATCH).await > 0 {
            crew.mailboxes[index].backlog.fetch_sub(batch.iter().map(Order::weight).sum(), Relaxed);
            worker.with(|desk, now| {
                for order in batch.drain(..) {
                    // One by one, so that a panic loses no other order.
                    shielded(|| match order {
                        Order::Mail(mail) => desk.forwarder.receive(now, mail),
                        Order::Serve(post) => {
                            _ = tokio::task::spawn_local(serve(worker.clone(), post))
                        }
                        Order::Tidy => desk.forwarder.tidy(),
                        Order::Report(report) => _ = report.send(()),
                    });
                }
            });
            tokio::task::yield_now().await;
        }
        Ok(())
    })
}

async fn serve(worker: Worker, Post { listener, sockets, mut closing }: Post) {
    let accepting = accept::serve(worker.clone(), listener.clone(), sockets.tcp, closing.clone());
    let _accepting = Task::spawn_local(accepting);
    let socket = sockets.udp.map(|socket| udp::Socket::new(worker, listener, socket));
    let receiving = socket.clone().map(|socket| Task::spawn_local(socket.serve()));
    let _ = closing.changed().await;
    drop(receiving);
    socket.iter().for_each(udp::Socket::close);
}

async fn collect_datagrams(worker: Worker, arrivals: Rc<Arrivals>) {
    while let Ok(mut ready) = arrivals.datagrams.readable().await {
        match worker.with(|desk, now| desk.forwarder.collect_datagrams(now)) {
            Some(false) => ready.clear_ready(),
            _ => tokio::task::yield_now().await,
        }
    }
}

async fn collect_events(worker: Worker, arrivals: Rc<Arrivals>) {
    loop {
        arrivals.event().await;
        // A panic uses up one event, and nothing would announce the others again.
        worker.with(|desk, now| while shielded(|| desk.forwarder.collect_events(now)).is_none() {});
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::sync::Barrier;
    use std::task::{self, Wake, Waker};

    use super::*;

    struct OnWake<F>(F);

    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    /// Makes worker 0 run `action` as part of an order, for as long as the result is kept.
    fn order_action(
        crew: &Crew,
        action: impl Fn() + Send + Sync + 'static,
    ) -> oneshot::Receiver<()> {
        let (report, mut reported) = oneshot::channel();
        let waker = Waker::from(Arc::new(OnWake(action)));
        let _ = Pin::new(&mut reported).poll(&mut task::Context::from_waker(&waker));
        crew.order(0, Order::Report(report));
        reported
    }

    #[test]
    fn a_panic_does_not_lose_the_other_orders_of_its_batch() {
        let crew = Crew::start(NonZeroUsize::new(1), 1024).unwrap();
        let barrier = Arc::new(Barrier::new(2));
        let for_worker = barrier.clone();
        let _blocking = order_action(&crew, move || {
            for_worker.wait();
            for_worker.wait();
        });
        // The worker is blocked between the two waits, so these orders form one batch.
        barrier.wait();
        let _faulty = order_action(&crew, || panic!("a bug"));
        let (report, reported) = oneshot::channel();
        crew.order(0, Order::Report(report));
        barrier.wait();
        assert_eq!(reported.blocking_recv(), Ok(()));
    }
}
