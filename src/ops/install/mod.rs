//! Wiring unloop into a host, and taking it out again.
//!
//! [`plan`] and [`plan_removal`] only read the host. Each gives a [`Plan`], which can be shown as a
//! diff or applied as one transaction. A record in `/etc/unloop` says what was replaced.

mod address;
mod apply;
mod cluster;
mod corefile;
mod draft;
mod entry;
mod former;
mod microk8s;
pub mod paths;
mod plan;
mod rancher;
mod record;
mod removal;
mod request;
mod setup;
mod site;
mod systemd;
mod take_over;

pub use plan::Plan;
pub use removal::plan_removal;
pub use request::{Options, Target, parse_domain, parse_upstream};
pub use setup::plan;
pub use site::Site;

/// The first line of each file that is written.
const HEADER: &str = "# Written by `unloop install`, and undone by `unloop uninstall`.\n";
