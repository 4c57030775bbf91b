//! The workers: one thread for each core, with its own runtime, sockets and forwarder.

mod accept;
#[cfg(feature = "kernel-cache")]
mod hits;
mod state;
mod tcp;
mod udp;

use std::io;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::sync::{mpsc, oneshot, watch};

#[cfg(feature = "kernel-cache")]
pub use self::hits::Hits;
use self::state::{ReplyPath, Waiter, Worker, WorkerState, catch_panic};
use super::connections::{Connections, Limits};
use super::listen::sockets::ListenerSockets;
use super::top::Tallies;
use crate::chain::{Listener, PendingQuery};
use crate::support::metrics::{self, Family, Gauge, Registry};
use crate::support::task::Task;
use crate::sys::BATCH;
use crate::upstream::{
    Allowance, Arrivals, Forwarder, InFlightOwners, MAX_WORKERS, MONITOR_WORKER, Route, Transports,
    WorkerMessage,
};

/// The most messages caused by clients that may wait for one worker.
const MAX_BACKLOG: usize = 4096;
const MAX_CONNECTIONS: usize = 2048;
/// The memory that all clients' TCP and TLS connections may hold.
const MAX_CONNECTION_BYTES: usize = 22 << 20;
/// A connection's task and socket, without its buffers.
const BYTES_PER_CONNECTION: usize = 3 << 10;
/// Clients' connections get a third of the descriptors. The rest are for upstreams, files and HTTP.
const SHARE_OF_DESCRIPTORS: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

static PENDING: Family<Gauge> =
    Family::gauge("unloop_pending_queries", "Queries that are waiting for an upstream.", &[]);
static CONNECTIONS: Family<Gauge> =
    Family::gauge("unloop_tcp_connections", "Open TCP and TLS connections from clients.", &[]);

/// A handle on all the workers.
#[derive(Clone)]
pub struct WorkerPool {
    queues: Arc<[CommandQueue]>,
    connections: Arc<Connections>,
    metrics: Registry,
}

#[repr(align(128))]
struct CommandQueue {
    commands: mpsc::UnboundedSender<Command>,
    backlog: AtomicUsize,
    waiting_clients: AtomicUsize,
}

enum Command {
    WorkerMessage(WorkerMessage<Waiter>),
    Serve(ListenerAssignment),
    /// Routes have changed, so some upstreams may be gone.
    DropUnused,
    Barrier(oneshot::Sender<()>),
    Run(Job),
}

type Job = Box<dyn FnOnce(&mut WorkerState, Instant) + Send>;

impl Command {
    fn weight(&self) -> usize {
        if let Self::WorkerMessage(message) = self { message.weight() } else { 1 }
    }
}

/// What a worker does with a listener's sockets when it stops serving them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// It answers what waits in them, and no more queries reach them.
    Close,
    /// It only stops reading, because another process holds them too.
    Leave,
}

/// Sockets for a worker to serve, until `closing` changes or its other end is dropped.
pub struct ListenerAssignment {
    pub listener: Arc<ArcSwap<Listener>>,
    pub sockets: ListenerSockets,
    pub closing: watch::Receiver<Release>,
}

impl WorkerPool {
    pub fn start(
        count: Option<NonZeroUsize>,
        descriptors: usize,
        metrics: &Registry,
    ) -> anyhow::Result<Self> {
        // This heeds both the affinity mask and a cgroup's CPU quota.
        let count = count.or(std::thread::available_parallelism().ok());
        let count = count.map_or(1, NonZeroUsize::get).min(MAX_WORKERS);
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| mpsc::unbounded_channel()).unzip();
        let queue =
            |commands| CommandQueue { commands, backlog: 0.into(), waiting_clients: 0.into() };
        let connections = (descriptors / SHARE_OF_DESCRIPTORS).clamp(1, MAX_CONNECTIONS);
        let limits =
            Limits { connections, bytes: MAX_CONNECTION_BYTES, bytes_each: BYTES_PER_CONNECTION };
        let pool = Self {
            queues: senders.into_iter().map(queue).collect(),
            connections: Arc::new(Connections::new(limits)),
            metrics: metrics.clone(),
        };
        let owners = Arc::new(InFlightOwners::new(count, rand::random()));
        let allowance = Allowance::new(descriptors);
        for (index, commands) in receivers.into_iter().enumerate() {
            let (pool, owners, allowance) = (pool.clone(), owners.clone(), allowance.clone());
            let (report, started) = std::sync::mpsc::channel();
            let thread = std::thread::Builder::new().name(format!("worker-{index}"));
            let spawned = thread.spawn(move || {
                let ready = || _ = report.send(Ok(()));
                let _ = report.send(work(
                    index,
                    pool,
                    owners,
                    allowance,
                    descriptors / count,
                    commands,
                    ready,
                ));
            });
            spawned
                .and_then(|_| started.recv().map_err(io::Error::other)?)
                .context("cannot start a worker")?;
        }
        let (pending, connections) = (pool.clone(), pool.connections.clone());
        PENDING.with(metrics, &[]).follow(move || Some(pending.waiting_clients() as f64));
        CONNECTIONS.with(metrics, &[]).follow(move || Some(connections.len() as f64));
        Ok(pool)
    }

    pub fn len(&self) -> usize {
        self.queues.len()
    }

    /// Gives the sockets at `position` among a listener's to their worker.
    pub fn assign(&self, position: usize, assignment: ListenerAssignment) {
        self.command(position % self.len(), Command::Serve(assignment));
    }

    /// Says which routes are in force, so that they are probed.
    pub fn watch(&self, routes: &[Arc<Route>]) {
        self.command(MONITOR_WORKER, Command::WorkerMessage(WorkerMessage::watch(routes.to_vec())));
        (0..self.len()).for_each(|worker| self.command(worker, Command::DropUnused));
    }

    /// Waits until every worker has run its queued commands. Says whether all are alive.
    pub async fn barrier(&self) -> bool {
        for worker in 0..self.len() {
            let (report, reported) = oneshot::channel();
            self.command(worker, Command::Barrier(report));
            if reported.await.is_err() {
                return false;
            }
        }
        true
    }

    /// Has a worker run a query that came over the control socket. `None` if it gets no reply.
    pub async fn resolve(&self, query: PendingQuery) -> Option<Vec<u8>> {
        let (send, reply) = oneshot::channel();
        let job = |state: &mut WorkerState, now| state.start(now, query, ReplyPath::Control(send));
        self.command(0, Command::Run(Box::new(job)));
        reply.await.ok()
    }

    /// Has each worker call `act` on its tallies, whether or not the results are awaited.
    pub fn with_tallies<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Tallies) -> T + Clone + Send + 'static,
    ) -> Vec<oneshot::Receiver<T>> {
        let ask = |worker| {
            let ((send, result), act) = (oneshot::channel(), act.clone());
            let job = |state: &mut WorkerState, _| _ = send.send(act(&mut state.tallies));
            self.command(worker, Command::Run(Box::new(job)));
            result
        };
        (0..self.len()).map(ask).collect()
    }

    /// Waits until no query waits for an upstream.
    pub async fn until_answered(&self) {
        self.until(|| self.waiting_clients() == 0).await;
    }

    /// Waits until no query and no connection is left.
    pub async fn until_idle(&self) {
        self.until(|| self.waiting_clients() == 0 && self.connections.len() == 0).await;
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        // Twice, because a query that is between two workers is counted by neither.
        let mut passes = 0;
        while passes < 2 && self.barrier().await {
            passes = if condition() { passes + 1 } else { 0 };
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Fails every query that has waited this long for an upstream, so that it gets
    /// a stale answer or SERVFAIL.
    pub fn give_up(&self, min_age: Duration) {
        for worker in 0..self.len() {
            self.command(worker, Command::WorkerMessage(WorkerMessage::give_up(min_age)));
        }
    }

    fn waiting_clients(&self) -> usize {
        self.queues.iter().map(|queue| queue.waiting_clients.load(Relaxed)).sum()
    }

    fn command(&self, worker: usize, command: Command) {
        self.queues[worker].backlog.fetch_add(command.weight(), Relaxed);
        let _ = self.queues[worker].commands.send(command);
    }

    /// Gives the message back if it is expendable and the worker lags.
    fn deliver(
        &self,
        worker: usize,
        message: WorkerMessage<Waiter>,
    ) -> Result<(), WorkerMessage<Waiter>> {
        if message.is_expendable() && self.queues[worker].backlog.load(Relaxed) >= MAX_BACKLOG {
            return Err(message);
        }
        self.command(worker, Command::WorkerMessage(message));
        Ok(())
    }
}

/// A worker's thread. It ends only with the process.
fn work(
    index: usize,
    pool: WorkerPool,
    owners: Arc<InFlightOwners>,
    allowance: Arc<Allowance>,
    descriptors: usize,
    mut commands: mpsc::UnboundedReceiver<Command>,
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
            pool.clone(),
            Forwarder::new(index, owners, transports, rand::make_rng(), &pool.metrics),
        );
        let arrivals = Rc::new(arrivals);
        let _tasks = [
            Task::spawn_local(collect_datagrams(worker.clone(), arrivals.clone())),
            Task::spawn_local(collect_events(worker.clone(), arrivals)),
            Task::spawn_local(worker.clone().run_timers()),
        ];
        ready();
        let mut batch = Vec::new();
        while commands.recv_many(&mut batch, BATCH).await > 0 {
            pool.queues[index].backlog.fetch_sub(batch.iter().map(Command::weight).sum(), Relaxed);
            worker.with(|state, now| {
                for command in batch.drain(..) {
                    // One by one, so that a panic loses no other command.
                    catch_panic(|| match command {
                        Command::WorkerMessage(message) => state.forwarder.receive(now, message),
                        Command::Serve(assignment) => {
                            _ = tokio::task::spawn_local(serve(worker.clone(), assignment))
                        }
                        Command::DropUnused => state.forwarder.network.drop_unused(),
                        Command::Barrier(report) => _ = report.send(()),
                        Command::Run(job) => job(state, now),
                    });
                }
            });
            tokio::task::yield_now().await;
        }
        Ok(())
    })
}

async fn serve(
    worker: Worker,
    ListenerAssignment { listener, sockets, mut closing }: ListenerAssignment,
) {
    let accepting = accept::serve(worker.clone(), listener.clone(), sockets.tcp, closing.clone());
    let _accepting = Task::spawn_local(accepting);
    let socket = sockets.udp.map(|socket| udp::Socket::new(worker, listener, socket));
    let receiving = socket.clone().map(|socket| Task::spawn_local(socket.serve()));
    let _ = closing.changed().await;
    drop(receiving);
    if let (Some(socket), Release::Close) = (socket, *closing.borrow()) {
        socket.close();
    }
}

async fn collect_datagrams(worker: Worker, arrivals: Rc<Arrivals>) {
    while let Ok(mut ready) = arrivals.datagrams.readable().await {
        match worker.with(|state, now| state.forwarder.collect_datagrams(now)) {
            Some(false) => ready.clear_ready(),
            _ => tokio::task::yield_now().await,
        }
    }
}

async fn collect_events(worker: Worker, arrivals: Rc<Arrivals>) {
    loop {
        arrivals.event().await;
        // A panic uses up one event, and nothing would announce the others again.
        worker.with(
            |state, now| while catch_panic(|| state.forwarder.collect_events(now)).is_none() {},
        );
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

    /// Makes worker 0 run `action` as part of a command, for as long as the result is kept.
    fn run_in_worker(
        pool: &WorkerPool,
        action: impl Fn() + Send + Sync + 'static,
    ) -> oneshot::Receiver<()> {
        let (report, mut reported) = oneshot::channel();
        let waker = Waker::from(Arc::new(OnWake(action)));
        let _ = Pin::new(&mut reported).poll(&mut task::Context::from_waker(&waker));
        pool.command(0, Command::Barrier(report));
        reported
    }

    #[test]
    fn a_panic_does_not_lose_the_other_orders_of_its_batch() {
        let pool = WorkerPool::start(NonZeroUsize::new(1), 1024, &Registry::default()).unwrap();
        let barrier = Arc::new(Barrier::new(2));
        let for_worker = barrier.clone();
        let _blocking = run_in_worker(&pool, move || {
            for_worker.wait();
            for_worker.wait();
        });
        // The worker is blocked between the two waits, so these commands form one batch.
        barrier.wait();
        let _faulty = run_in_worker(&pool, || panic!("a bug"));
        let (report, reported) = oneshot::channel();
        pool.command(0, Command::Barrier(report));
        barrier.wait();
        assert_eq!(reported.blocking_recv(), Ok(()));
    }
}
