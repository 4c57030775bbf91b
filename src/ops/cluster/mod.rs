//! What `--cluster` works on: the override that all nodes share, and the daemon of each node.

pub mod config_map;
pub mod nodes;
