//! Where upstream addresses come from: the Corefile, the override file, resolv.conf, host names
//! and Kubernetes Services.

pub mod address;
pub mod dynamic;
pub mod host_names;
pub mod override_file;
pub mod resolv_conf;
