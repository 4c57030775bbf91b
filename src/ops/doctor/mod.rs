//! `unloop doctor`: gathers the facts once, and runs each check on them. It changes nothing.

mod checks;
mod cluster_corefile;
mod facts;
mod fixes;
mod queries;
mod report;
mod resolvers;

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
    for (id, check) in checks::ALL {
        let mut notes = Notes::new(id);
        if let Err(reason) = check(&facts, &mut notes) {
            notes.skip(reason);
        }
        report.add(notes);
    }
    report
}
