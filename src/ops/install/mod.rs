//! Installing unloop on a host, and uninstalling it.
//!
//! [`plan`] and [`plan_removal`] only read the host. Each returns a [`Plan`], which can be shown as
//! a diff or applied as one transaction. A manifest in `/etc/unloop` lists what was replaced.

mod address;
mod apply;
mod builder;
mod containers;
mod corefile;
mod destination;
mod file_state;
mod installation;
mod manifest;
mod options;
mod original_resolv_conf;
pub mod paths;
mod plan;
mod removal;
pub mod resolved;
mod service;
mod take_over;
mod targets;
mod tenant;
mod upstreams;

pub use destination::Destination;
pub use installation::plan;
pub use manifest::taken_over_for;
pub use options::Options;
pub use plan::Plan;
pub use removal::{ServiceRemoval, plan_removal};
pub use targets::InstallTarget;

use builder::PlanBuilder;
use file_state::FileState;
use manifest::FileKind;

/// The first line of each file that is written.
const HEADER: &str = "# Written by `unloop install`, and undone by `unloop uninstall`.\n";
