//! A host's files, read as the programs on it read them. `doctor` and `install` share this.

mod flags;
mod inherited;
mod kubeadm;
mod kubelet;
mod microk8s;
mod network;
mod node;
mod rancher;
mod root;
mod setting;
#[cfg(test)]
mod tests;
mod unit;
pub mod yaml;

pub use inherited::{ETC_RESOLV_CONF, Inherited, RESOLVED_RESOLV_CONF};
pub use network::uplink_networks;
pub use node::{Distribution, Node, Role, tenth_address};
pub use root::Root;
pub use setting::{Origin, Setting};
