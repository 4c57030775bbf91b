//! The loops proved for one upstream of one zone. The monitor writes them, and workers read.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use crate::dns::wire::{Name, NameRef, Protocol, RecordType};
use crate::upstream::health::Recoveries;
use crate::upstream::{Id, next_id};

/// How long `status` goes on showing a loop that was never proved.
const UNPROVED_TTL: Duration = Duration::from_secs(300);

/// The questions that come back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopScope {
    pub suffix: Name,
    /// `None` for every type.
    pub only_type: Option<RecordType>,
}

impl LoopScope {
    pub fn covers(&self, name: NameRef<'_>, qtype: RecordType) -> bool {
        self.only_type.is_none_or(|only| only == qtype) && name.is_within(self.suffix.as_ref())
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.only_type.is_none_or(|only| other.only_type == Some(only))
            && other.suffix.as_ref().is_within(self.suffix.as_ref())
    }
}

/// The likely cause of a loop, inferred from how the probe came back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    OwnAddress,
    Translation,
    LocalStub,
    Forwarder,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub scope: LoopScope,
    pub returned_from: SocketAddr,
    /// How the probe was sent.
    pub protocol: Protocol,
    pub cause: Cause,
    pub since: Instant,
}

#[derive(Default)]
pub struct Findings {
    pub verdicts: Vec<Verdict>,
    /// The addresses that probes have come back from.
    pub echo_sources: Vec<IpAddr>,
}

/// A question that a healthy upstream repeatedly left unanswered while duplicates kept arriving.
pub struct UnprovedLoop {
    pub name: Name,
    pub qtype: RecordType,
    pub asked_again_from: IpAddr,
    pub at: Instant,
}

pub struct Loops {
    pub id: Id,
    pub recoveries: Recoveries,
    unproved: ArcSwapOption<UnprovedLoop>,
    findings: ArcSwapOption<Findings>,
}

impl Loops {
    pub fn new() -> Self {
        let (recoveries, unproved, findings) = Default::default();
        Self { id: next_id(), recoveries, unproved, findings }
    }

    pub fn suspect(&self, unproved: UnprovedLoop) {
        self.unproved.store(Some(Arc::new(unproved)));
    }

    /// The latest suspected loop, unless it is old or has been proved since.
    pub fn unproved(&self, now: Instant) -> Option<Arc<UnprovedLoop>> {
        let recent = self.unproved.load_full().filter(|it| now < it.at + UNPROVED_TTL);
        recent.filter(|it| !self.covers(it.name.as_ref(), it.qtype))
    }

    /// `None` while there is no verdict.
    pub fn findings(&self) -> Option<Arc<Findings>> {
        self.findings.load_full()
    }

    pub fn publish(&self, findings: Findings) {
        self.findings.store((!findings.verdicts.is_empty()).then(|| Arc::new(findings)));
    }

    pub fn covers(&self, name: NameRef<'_>, qtype: RecordType) -> bool {
        self.any(|scope| scope.covers(name, qtype))
    }

    pub fn any(&self, test: impl Fn(&LoopScope) -> bool) -> bool {
        let findings = self.findings.load();
        findings.as_ref().is_some_and(|found| found.verdicts.iter().any(|one| test(&one.scope)))
    }

    pub fn echoes_from(&self, source: IpAddr) -> bool {
        self.findings.load().as_ref().is_some_and(|found| found.echo_sources.contains(&source))
    }
}
