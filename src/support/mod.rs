//! Services that know nothing of DNS: files, the log, metrics, TLS and tasks.

pub mod atomic_file;
pub mod log;
pub mod metrics;
#[cfg_attr(not(feature = "kernel-cache"), expect(dead_code))]
pub mod netlink;
pub mod rate;
pub mod routes;
pub mod state_dir;
pub mod task;
pub mod text;
pub mod tls;
pub mod watch;
