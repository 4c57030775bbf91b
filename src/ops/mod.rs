//! What the commands do apart from the daemon: diagnosis, installation and address planning.

pub mod addresses;
pub mod cluster;
pub mod discovery;
pub mod doctor;
pub mod host;
pub mod install;
