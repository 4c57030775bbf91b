//! Health checks. As in CoreDNS there are none while things work: trouble starts a run of them,
//! which ends with the first reply.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Desk, Ending, Errand, Nonce};
use crate::log;
use crate::upstream::health::Standing;
use crate::upstream::route::{Route, Seat};
use crate::upstream::{ForwardError, Id};
use crate::wire::{Flag, Protocol, RecordType, build_query, header};

const TIMEOUT: Duration = Duration::from_secs(1);
/// With checks turned off, how long until queries wait for a quiet upstream again.
const UNCHECKED_QUIET: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Checks {
    in_use: HashSet<Id>,
    runs: HashMap<Id, Run>,
    in_flight: HashMap<Nonce, Id>,
    pauses: BTreeSet<(Instant, Id)>,
}

struct Run {
    seat: Seat,
    replies_before: u32,
    /// The worst that it has been since it last replied.
    worst: Standing,
}

impl Checks {
    pub fn watch(&mut self, routes: &[Arc<Route>]) {
        let members = routes.iter().flat_map(|route| &route.members);
        self.in_use = members.map(|member| member.upstream.id).collect();
    }

    pub fn start(&mut self, now: Instant, seat: Seat, desk: &mut Desk) {
        let (id, is_off) = (seat.upstream().id, seat.upstream().link.max_fails.is_none());
        self.runs.insert(id, Run { seat, replies_before: 0, worst: Standing::Healthy });
        if is_off {
            self.pauses.insert((now + UNCHECKED_QUIET, id));
        } else {
            self.send(id, desk);
        }
    }

    fn send(&mut self, id: Id, desk: &mut Desk) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let upstream = run.seat.upstream();
        let link = &upstream.link;
        let mut query = build_query(link.check_name.as_ref(), RecordType::NS);
        header::set_flag(&mut query, Flag::RecursionDesired, link.check_recursion);
        let protocol = if link.force_tcp { Protocol::Tcp } else { Protocol::Udp };
        run.replies_before = upstream.health.replies();
        let nonce = Nonce::new(&mut desk.rng);
        self.in_flight.insert(nonce, id);
        let seat = run.seat.clone();
        desk.errands.push_back(Errand { nonce, seat, query, protocol, timeout: TIMEOUT });
    }

    pub fn ended(&mut self, now: Instant, nonce: Nonce, ending: &Ending, desk: &mut Desk) {
        let Some(id) = self.in_flight.remove(&nonce) else { return };
        let Some(run) = self.runs.get_mut(&id) else { return };
        let upstream = run.seat.upstream();
        self.pauses.insert((now + upstream.link.check_interval, id));
        // An upstream that ignores checks but answers clients is alive.
        if let Err(error @ ForwardError::Network(_)) = ending
            && upstream.health.replies() == run.replies_before
        {
            upstream.meters.check_failed();
            upstream.health.check_failed();
            let standing = upstream.health.standing();
            if standing == Standing::Down && run.worst < standing {
                let source = &run.seat.member().source;
                log::warning!("plugin/forward: upstream {upstream} ({source}) is down: {error}");
            }
            desk.has_news |= run.worst < standing;
            run.worst = run.worst.max(standing);
        }
        run.note_recovery(desk);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pauses.first().map(|(at, _)| *at)
    }

    /// A run ends only after its pause, which spaces the checks of an upstream that comes and goes.
    pub fn on_time(&mut self, now: Instant, desk: &mut Desk) {
        while let Some(&(at, id)) = self.pauses.first()
            && at <= now
        {
            self.pauses.pop_first();
            let Some(run) = self.runs.get_mut(&id) else { continue };
            run.note_recovery(desk);
            let (health, link) = (&run.seat.upstream().health, &run.seat.upstream().link);
            if link.max_fails.is_none() {
                health.set_quiet(false);
            }
            if health.standing() == Standing::Healthy || !self.in_use.contains(&id) {
                health.release_checks();
                self.runs.remove(&id);
            } else {
                self.send(id, desk);
            }
        }
    }
}

impl Run {
    fn note_recovery(&mut self, desk: &mut Desk) {
        let upstream = self.seat.upstream();
        if self.worst < Standing::Failing || upstream.health.standing() >= Standing::Failing {
            return;
        }
        if self.worst == Standing::Down {
            log::info!("plugin/forward: upstream {upstream} ({}) is up", self.seat.member().source);
        }
        desk.to_probe.push(upstream.id);
        self.worst = Standing::Healthy;
    }
}
