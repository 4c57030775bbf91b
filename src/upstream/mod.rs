//! Where queries go: sources of upstreams, their health, loop verdicts and transports.
//!
//! [`Routing`], on the control thread, turns stanzas, files and Services into [`Route`]s. Each
//! worker's [`Forwarder`] gets questions answered along them, over its [`Transports`].

mod address_id;
mod error;
mod forwarder;
mod health;
mod health_checks;
mod internal_query;
mod limits;
mod loops;
mod metrics;
mod options;
mod probe_name;
mod route;
mod routing;
mod server;
#[cfg(test)]
mod sim;
pub mod sources;
mod transport;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use address_id::AddressId;
pub use error::ForwardError;
pub use forwarder::{
    Answer, Forwarder, InFlightOwners, MAX_WORKERS, MONITOR_WORKER, QuerySource, Question, Tap,
    TappedPacket, UpstreamReply, WorkerMessage,
};
pub use health::{HealthState, UsualError};
pub use loops::Explanation;
pub use options::{DohMethod, Options, Policy, Trust};
pub use route::backup::{Backup, Provenance};
pub use route::verdicts::{UnprovedLoop, Verdict};
pub use route::{Member, Role, Route};
pub use routing::{
    Changes, OverriddenNames, Routes, RoutesByName, Routing, RoutingInput, Stanza, StanzaSpec,
    ZoneRoute,
};
#[cfg(test)]
pub use sim::{seeds as simulation_seeds, simulator::Simulator};
pub use sources::dynamic::problem_with_file;
pub use transport::{Allowance, Arrivals, Transports};
#[cfg(test)]
pub use transport::{AttemptId, Fault};

use crate::dns::wire::NameRef;

/// Whether a name is that of a loop probe, from this process or another.
pub fn is_probe(name: NameRef<'_>) -> bool {
    probe_name::nonce_of(name).is_some()
}

/// Tells apart routes, upstreams and the like. None is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

fn next_id() -> Id {
    static LAST: AtomicU64 = AtomicU64::new(0);
    Id(LAST.fetch_add(1, Relaxed))
}
