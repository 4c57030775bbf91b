//! Where queries go: sources of upstreams, their health, loop verdicts and transports.
//!
//! [`Routing`], on the control thread, turns stanzas, files and Services into [`Route`]s. Each
//! worker's [`Forwarder`] gets questions answered along them, over its [`Transports`].

pub mod address;
mod forwarder;
mod health;
mod meters;
mod monitor;
mod options;
pub mod override_file;
mod peer;
mod permits;
mod private;
mod rate;
pub mod resolv_conf;
mod route;
mod routing;
#[cfg(test)]
mod simulation;
mod stand_in;
mod transport;
mod usage;
mod verdict;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use forwarder::{
    Answer, Asker, Claims, ForwardError, Forwarder, MAX_WORKERS, MONITOR_WORKER, Mail, Question,
    UpstreamReply,
};
#[cfg(test)]
pub use forwarder::{AttemptId, Dispatch, Fault, Network, SentIdAndPort};
pub use health::{HealthState, UsualError};
pub use monitor::Explanation;
pub use options::{Options, Policy, Trust};
pub use route::{Member, Role, Route};
pub use routing::{
    Changes, OverriddenNames, Routing, Stanza, StanzaSpec, Surroundings, problem_with_file,
};
#[cfg(test)]
pub use simulation::seeds as simulation_seeds;
pub use stand_in::{Provenance, StandIn};
pub use transport::{Allowance, Arrivals, DohMethod, Transports};
pub use verdict::{UnprovedLoop, Verdict};

use crate::wire::NameRef;

/// Whether a name is that of a loop probe, from this process or another.
pub fn is_probe(name: NameRef<'_>) -> bool {
    monitor::nonce_of(name).is_some()
}

/// Tells apart routes, upstreams and the like. None is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Id(u64);

fn next_id() -> Id {
    static LAST: AtomicU64 = AtomicU64::new(0);
    Id(LAST.fetch_add(1, Relaxed))
}
