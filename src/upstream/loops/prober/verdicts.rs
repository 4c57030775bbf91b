//! Recording, widening and ending verdicts.
//!
//! A verdict starts as narrow as its proof: one suffix, one type. It then grows by further proof
//! alone, a label at a time towards the zone, and last to every type.

use std::net::IpAddr;
use std::time::Instant;

use super::probe::{Probe, Purpose};
use super::{ProbedUpstream, Prober};
use crate::dns::wire::RecordType;
use crate::upstream::Id;
use crate::upstream::internal_query::MonitorOutput;
use crate::upstream::loops::active_loop::{ActiveLoop, Next, ProbeResult};
use crate::upstream::route::verdicts::{Findings, Verdict};

/// The most verdicts for one upstream of one zone. A loop of the whole zone is always recorded.
pub const MAX_VERDICTS: usize = 32;
const MAX_ECHO_SOURCES: usize = 64;

impl Prober {
    /// Records a verdict, unless it adds nothing or there is no room, and sets about widening it.
    pub(super) fn record_loop(
        &mut self,
        now: Instant,
        probe: &Probe,
        verdict: Verdict,
        output: &mut MonitorOutput,
    ) -> bool {
        let Some(watch) = self.upstreams.get_mut(&probe.watch) else { return false };
        let scope = verdict.scope.clone();
        if watch.active_loops.iter().any(|active| active.verdict.scope.includes(&scope)) {
            return false;
        }
        let proved_type = match probe.purpose {
            Purpose::OtherType(active) => {
                watch.active(active).map_or(probe.qtype, |active| active.proved_type)
            }
            _ => probe.qtype,
        };
        for active in
            watch.active_loops.extract_if(.., |active| scope.includes(&active.verdict.scope))
        {
            if active.announced {
                self.reporter.retire(&watch.member_ref, &active.verdict);
            }
        }
        let route = watch.member_ref.route.clone();
        let parent = scope.suffix.as_ref().parent().filter(|_| scope.suffix != route.zone);
        let has_room = watch.active_loops.len() < MAX_VERDICTS + usize::from(parent.is_none());
        self.last_loop_id = self.last_loop_id.wrapping_add(1);
        let active = self.last_loop_id;
        if has_room {
            watch.active_loops.push(ActiveLoop::new(active, verdict, proved_type, now));
        } else {
            self.reporter.overflowed(now, &watch.member_ref);
        }

        // Widening goes on even without room: a wider verdict replaces those under it.
        if let Some(parent) = parent.filter(|_| scope.only_type.is_some()) {
            let (suffix, purpose) = (parent.to_name(), Purpose::Parent(active));
            self.send(
                Probe::new(probe.watch, suffix, probe.qtype, probe.protocol, purpose),
                output,
            );
        } else if scope.only_type.is_some() {
            self.try_other_type(probe.watch, active, output);
        }
        if has_room {
            self.wake_backups(now, &route, probe.watch);
        }
        self.reschedule(probe.watch);
        has_room
    }

    pub(super) fn try_other_type(&mut self, id: Id, active: u32, output: &mut MonitorOutput) {
        let Some(active) = self.upstreams.get_mut(&id).and_then(|watch| watch.active(active))
        else {
            return;
        };
        let other =
            if active.proved_type == RecordType::A { RecordType::TXT } else { RecordType::A };
        let probe =
            Probe { qtype: other, ..Probe::of_loop(id, active, Purpose::OtherType(active.id)) };
        self.send(probe, output);
    }

    pub(super) fn heal(
        &mut self,
        now: Instant,
        id: Id,
        active: u32,
        result: ProbeResult,
        output: &mut MonitorOutput,
    ) {
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        let Some(position) = watch.active_loops.iter().position(|found| found.id == active) else {
            return;
        };
        match watch.active_loops[position].probe_ended(result) {
            Next::Wait => {}
            Next::Probe(count) => {
                let probe =
                    Probe::of_loop(id, &watch.active_loops[position], Purpose::Heal(active));
                (0..count).for_each(|_| self.send(probe.clone(), output));
            }
            Next::Healed => {
                let active = watch.active_loops.remove(position);
                self.reporter.ended(&watch.member_ref, &active.verdict, "no longer loops");
                watch.member_ref.member().loops.recoveries.add();
                if watch.active_loops.is_empty() {
                    watch.echo_sources.clear();
                }
                watch.resume_routine_sweeps(now);
                self.publish(id, output);
            }
        }
        self.reschedule(id);
    }

    /// Logs and counts the verdicts that have stopped growing, so that each loop is reported once.
    pub(super) fn announce(&mut self, id: Id) {
        let Some(watch) = self.upstreams.get_mut(&id) else { return };
        for active in watch.active_loops.iter_mut().filter(|active| !active.announced) {
            active.announced = true;
            self.reporter.began(&watch.member_ref, &active.verdict);
        }
    }

    pub(super) fn publish(&self, id: Id, output: &mut MonitorOutput) {
        let Some(watch) = self.upstreams.get(&id) else { return };
        let verdicts = watch.active_loops.iter().map(|active| active.verdict.clone()).collect();
        let echo_sources = watch.echo_sources.clone();
        watch.member_ref.member().loops.publish(Findings { verdicts, echo_sources });
        output.has_changes = true;
    }
}

impl ProbedUpstream {
    fn active(&self, id: u32) -> Option<&ActiveLoop> {
        self.active_loops.iter().find(|active| active.id == id)
    }

    /// Records an address that queries come back from. Says whether it is a new one.
    pub(super) fn note_echo_source(&mut self, source: IpAddr) -> bool {
        if self.echo_sources.contains(&source) {
            return false;
        }
        if self.echo_sources.len() == MAX_ECHO_SOURCES {
            self.echo_sources.remove(0);
        }
        self.echo_sources.push(source);
        true
    }
}
