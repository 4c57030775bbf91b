//! Choosing among the TCP or TLS connections to one upstream.
//!
//! Many servers, CoreDNS among them, answer one query at a time on a connection. So a query queues
//! behind others only when several connections are already busy, and only where the queue moves.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::connection::{Connection, Lease, Load};
use super::{Events, dial};
use crate::upstream::address::Scheme;
use crate::upstream::forwarder::Lane;
use crate::upstream::health::MAX_HEDGE;
use crate::upstream::meters::SocketKind;
use crate::upstream::peer::Upstream;

const MAX_CONNECTIONS: usize = 64;
/// Enough that a probe need not queue behind its suspect.
const MIN_CONNECTIONS: usize = 8;
/// So that a pod's A and AAAA queries are still resolved side by side.
const BUSY_BEFORE_QUEUEING: usize = 4;
const MAX_DEPTH: usize = 64;
/// The longest that a query should expect to wait behind others.
const QUEUE_TIME: Duration = Duration::from_millis(50);
/// Clients' connections get a third, and UDP sockets a quarter.
const SHARE_OF_DESCRIPTORS: usize = 4;

/// How many connections one worker may have open to all upstreams. Beyond that, an upstream gets a
/// new one only while it has fewer than [`MIN_CONNECTIONS`].
pub struct Allowance {
    most: usize,
    /// Each open connection holds a clone.
    lease: Lease,
}

impl Allowance {
    pub fn new(descriptors: usize) -> Self {
        Self { most: descriptors / SHARE_OF_DESCRIPTORS, lease: Lease::default() }
    }

    fn is_spent(&self) -> bool {
        Rc::strong_count(&self.lease) > self.most
    }
}

#[derive(Default)]
pub struct Pool {
    connections: Vec<Rc<Connection>>,
    /// Whether the server has been seen to answer out of order, so that queueing costs nothing.
    is_concurrent: bool,
}

impl Pool {
    pub fn pick(
        &mut self,
        now: Instant,
        upstream: &Upstream,
        lane: Lane,
        allowance: &Allowance,
        events: &Rc<Events>,
    ) -> io::Result<Rc<Connection>> {
        self.prune(now, upstream);
        let most = if allowance.is_spent() { MIN_CONNECTIONS } else { MAX_CONNECTIONS };
        let is_full = self.connections.len() >= most;
        let least_busy = || self.connections.iter().min_by_key(|it| it.load().queued);
        let reused = self.reusable(now, upstream, lane);
        let reused = reused.or_else(|| is_full.then(least_busy).flatten()).cloned();
        let is_tls = upstream.endpoint.scheme == Scheme::Tls;
        upstream
            .meters
            .sent(if is_tls { SocketKind::Tls } else { SocketKind::Tcp }, reused.is_some());
        if let Some(connection) = reused {
            return Ok(connection);
        }
        let connection =
            Connection::open(now, dial(upstream)?, allowance.lease.clone(), events.clone());
        self.connections.push(connection.clone());
        Ok(connection)
    }

    fn prune(&mut self, now: Instant, upstream: &Upstream) {
        let link = &upstream.link;
        // `max_idle_conns 0` means no limit.
        let mut idle_room = link.max_idle.unwrap_or(usize::MAX);
        self.connections.retain(|connection| {
            let load = connection.load();
            self.is_concurrent |= load.answered_out_of_order;
            let is_too_old = link.max_age.is_some_and(|age| now >= load.opened + age);
            let is_surplus = load.queued == 0 && idle_room == 0;
            let keeps = connection.takes_queries(now) && !is_too_old && !is_surplus;
            if !keeps {
                connection.retire();
            } else if load.queued == 0 {
                idle_room -= 1;
            }
            keeps
        });
    }

    fn reusable(&self, now: Instant, upstream: &Upstream, lane: Lane) -> Option<&Rc<Connection>> {
        let with = |test: &dyn Fn(Load) -> bool| self.connections.iter().find(|it| test(it.load()));
        let (depth, patience) = if self.is_concurrent {
            (MAX_DEPTH, MAX_HEDGE)
        } else {
            let each = upstream.health.round_trip().unwrap_or(QUEUE_TIME);
            ((QUEUE_TIME.div_duration_f32(each) as usize).min(MAX_DEPTH), QUEUE_TIME)
        };
        let busy = self.connections.iter().filter(|it| it.load().queued > 0).count();
        let may_queue =
            lane == Lane::Shared && (self.is_concurrent || busy >= BUSY_BEFORE_QUEUEING);
        let moves =
            |load: Load| (1..depth).contains(&load.queued) && now < load.progressed + patience;
        (may_queue.then(|| with(&moves)).flatten()).or_else(|| with(&|load| load.queued == 0))
    }
}
