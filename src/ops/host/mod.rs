//! A host's files, read as the programs on it read them. `doctor` and `install` share this.

mod containers;
mod distributions;
mod flags;
mod inherited;
mod kubelet;
mod network;
mod node;
pub mod resolved;
mod root;
mod runtimes;
mod setting;
#[cfg(test)]
mod tests;
mod unit;
pub mod yaml;

pub use containers::Container;
pub use distributions::{Distribution, KUBELITE_ARGS, kubelite_line};
pub use inherited::{ETC_RESOLV_CONF, Inherited, RESOLVED_RESOLV_CONF};
pub use network::{default_routes, is_link_local, short_address, uplink_networks};
pub use node::{Node, Role, tenth_address};
pub use root::Root;
pub use runtimes::container_runtime;
pub use setting::{Origin, Setting};
pub use unit::Unit;
