//! Choosing among the TCP or TLS connections to one upstream.
//!
//! Many servers, CoreDNS among them, answer one query at a time on a connection. So a query queues
//! behind others only when several connections are busy, and only on one that is making progress.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::allowance::Allowance;
use super::connection::{Connection, Load};
use super::{Events, Lane, dial};
use crate::upstream::metrics::SocketKind;
use crate::upstream::server::Upstream;
use crate::upstream::sources::address::Scheme;

/// Allowed even over the process-wide limit, so that a probe need not queue behind a looping query.
const MIN_CONNECTIONS: usize = 8;
/// Queries queue only once this many are busy, so that A and AAAA queries still run in parallel.
const BUSY_BEFORE_QUEUEING: usize = 4;
const MAX_DEPTH: usize = 64;
/// The longest that a query should expect to wait behind others.
const QUEUE_TIME: Duration = Duration::from_millis(50);
/// A connection that answers out of order delays no query, but may be dead if quiet for this long.
const MAX_QUIET: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Pool {
    connections: Vec<Rc<Connection>>,
    /// The connection that the last query queued on. Trying it first saves a search under load.
    last_queued_on: Option<Rc<Connection>>,
}

impl Pool {
    pub fn pick(
        &mut self,
        now: Instant,
        upstream: &Upstream,
        lane: Lane,
        allowance: &Arc<Allowance>,
        events: &Rc<Events>,
    ) -> io::Result<Rc<Connection>> {
        let reused = self.reusable(now, upstream, lane).or_else(|| {
            let is_full =
                self.connections.len() >= MIN_CONNECTIONS && !allowance.has_room_for_connection();
            let least_busy = self.connections.iter().min_by_key(|it| it.load().queued);
            least_busy.filter(|_| is_full).cloned()
        });
        let is_tls = upstream.endpoint.scheme == Scheme::Tls;
        upstream
            .metrics
            .sent(if is_tls { SocketKind::Tls } else { SocketKind::Tcp }, reused.is_some());
        if let Some(connection) = reused {
            return Ok(connection);
        }
        let connection = Connection::open(now, dial(upstream)?, allowance.lease(), events.clone());
        self.connections.push(connection.clone());
        Ok(connection)
    }

    fn reusable(
        &mut self,
        now: Instant,
        upstream: &Upstream,
        lane: Lane,
    ) -> Option<Rc<Connection>> {
        let has_room = |it: &&Rc<Connection>| has_room_in_queue(now, it.load(), upstream);
        if lane == Lane::Shared
            && let Some(last_queued_on) = self.last_queued_on.as_ref().filter(has_room)
            && is_usable(now, last_queued_on, upstream)
        {
            return Some(last_queued_on.clone());
        }
        self.prune(now, upstream);
        let connections = || self.connections.iter();
        // The connection that replied last is the least likely to be dead.
        let idle =
            connections().filter(|it| it.load().queued == 0).max_by_key(|it| it.load().replied);
        match lane {
            Lane::Shared => {
                let busy = connections().filter(|it| it.load().queued > 0).count();
                let may_queue = |it: &&Rc<Connection>| {
                    busy >= BUSY_BEFORE_QUEUEING || it.load().answered_out_of_order
                };
                self.last_queued_on = connections().filter(has_room).find(may_queue).cloned();
                self.last_queued_on.as_ref().or(idle)
            }
            Lane::Idle => idle,
            Lane::AliveSince(since) => {
                let concurrent =
                    connections().filter(|it| it.load().answered_out_of_order).filter(has_room);
                idle.into_iter().chain(concurrent).find(|it| it.load().replied > Some(since))
            }
        }
        .cloned()
    }

    fn prune(&mut self, now: Instant, upstream: &Upstream) {
        // `max_idle_conns 0` means no limit.
        let mut idle_room = upstream.link.max_idle.unwrap_or(usize::MAX);
        self.connections.retain(|connection| {
            let is_idle = connection.load().queued == 0;
            let keeps = is_usable(now, connection, upstream) && !(is_idle && idle_room == 0);
            if !keeps {
                connection.retire();
            } else if is_idle {
                idle_room -= 1;
            }
            keeps
        });
    }
}

fn is_usable(now: Instant, connection: &Connection, upstream: &Upstream) -> bool {
    let is_too_old = upstream.link.max_age.is_some_and(|age| now >= connection.load().opened + age);
    connection.takes_queries(now) && !is_too_old
}

/// Whether a connection is busy, but a new query would not wait long on it.
fn has_room_in_queue(now: Instant, load: Load, upstream: &Upstream) -> bool {
    let (depth, max_quiet) = if load.answered_out_of_order {
        (MAX_DEPTH, MAX_QUIET)
    } else {
        let each = upstream.health.round_trip_of_queries().unwrap_or(QUEUE_TIME);
        ((QUEUE_TIME.div_duration_f32(each) as usize).min(MAX_DEPTH), QUEUE_TIME)
    };
    (1..depth).contains(&load.queued) && now < load.progressed + max_quiet
}
