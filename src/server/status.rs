//! What the daemon says of itself. These are the fields of `unloop status --json`.

use serde::{Deserialize, Serialize};

/// A command may be newer or older than the daemon that it asks, so every field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub workers: usize,
    pub corefile: String,
    pub override_file: String,
    /// Each as `scheme://address:port`.
    pub listeners: Vec<String>,
    pub upstreams: Vec<UpstreamRow>,
    pub cache: CacheFigures,
    /// `None` unless the program is loaded.
    pub kernel_cache: Option<KernelCacheFigures>,
    /// Why the Corefile on disk is not the one in force.
    pub load_error: Option<String>,
    /// Why the override file on disk is not the one in force.
    pub override_error: Option<String>,
    /// Whether the override is broken and has no good copy, so that none is in force.
    pub override_lost: bool,
    /// The same wherever the override in force means the same, or `none`.
    pub override_digest: String,
    /// `None` unless the daemon follows a cluster's override.
    pub cluster_override: Option<ClusterOverride>,
    /// Whether `restart` and `serve --replace` work. They do not with the first release.
    pub can_hand_over: bool,
    /// Anything else that is wrong: a missing resolv.conf, an API server out of reach.
    pub warnings: Vec<String>,
}

/// The digests of the two parts of the override in force.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterOverride {
    /// The ConfigMap's, or `unknown` if the daemon has never had a good copy of it.
    pub digest: String,
    /// That of the node's own file.
    pub own_digest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UpstreamRow {
    pub zone: String,
    pub address: String,
    /// The file and line that named it.
    pub source: String,
    pub state: State,
    /// Whether it is used only when the others loop or are down.
    pub fallback: bool,
    pub round_trip_ms: Option<f64>,
    /// The code of nearly all its replies, if that is an error. `NOERROR` stands for empty replies.
    pub failing_with: Option<String>,
    /// A name that it has answered lately, which `doctor` can test it with.
    pub answered_name: Option<String>,
    #[serde(rename = "loop")]
    pub evidence: Option<LoopEvidence>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Healthy,
    Down,
    Looping,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopEvidence {
    /// The only query type that loops, unless all do.
    #[serde(rename = "type")]
    pub only_type: Option<String>,
    /// The address that the probe came back from.
    pub returned_from: String,
    /// `udp` or `tcp`.
    pub protocol: String,
    pub age_seconds: u64,
    /// `own-address`, `translation`, `local-stub` or `forwarder`.
    pub cause: String,
    pub explanation: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheFigures {
    pub entries: u64,
    pub capacity: u64,
    pub hits: u64,
    pub misses: u64,
    pub served_stale: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelCacheFigures {
    /// Those that have the program.
    pub interfaces: Vec<String>,
    pub entries: u64,
    /// They are among the cache's hits too.
    pub hits: u64,
}
