//! `unloop doctor`: gathers the facts once, and runs each check on them. It changes nothing.

mod checks;
mod cluster_corefile;
mod facts;
mod fixes;
mod forwarding;
mod queries;
mod report;
mod resolvers;
mod unreadable;

pub use facts::Options;
pub use report::Report;

use crate::ops::host::Root;
use crate::support::state_dir::StateDir;
use cluster_corefile::ClusterCorefile;
use facts::Facts;
use queries::Outcome;
use report::{Notes, Severity};
use resolvers::{Nameserver, ResolvFile};

pub fn examine(root: Root, state: anyhow::Result<StateDir>, options: Options) -> Report {
    let facts = Facts::gather(root, state, options);
    let mut report = Report::new(facts.examined());
    let run = |(id, check): (_, checks::Check)| {
        let mut notes = Notes::new(id);
        if let Err(reason) = check(&facts, &mut notes) {
            notes.skip(reason);
        }
        notes
    };
    let results = checks::ALL.map(run);
    report.add(unreadable::check(&facts, results.iter().flat_map(|notes| &notes.reasons)));
    results.into_iter().for_each(|notes| report.add(notes));
    report
}
