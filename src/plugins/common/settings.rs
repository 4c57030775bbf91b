//! What a block asks of the server, apart from its chain.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::chain::{BlockOptions, ForwardingTap, StreamLimits, Timeouts, ViewFilter};
use crate::dns::wire::Name;
use crate::plugins::cache::CacheHandle;
use crate::plugins::metadata::Metadata;

#[derive(Default)]
pub struct BlockSettings {
    pub options: BlockOptions,
    /// `metadata`: the labels that the block's directives provide.
    pub metadata: Metadata,
    /// `view`: which of its zones' queries the block takes.
    pub view: Option<ViewFilter>,
    /// `dnstap`: what is shown the packets that the block exchanges with upstreams.
    pub tap: Option<ForwardingTap>,
    /// `root`: the base of relative paths.
    pub root: Option<PathBuf>,
    /// `tls`: the certificate of the block's `tls://`, `https://` and `quic://` keys.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub timeouts: Option<Timeouts>,
    pub limits: StreamLimits,
    /// `multisocket`: how many UDP sockets the listener has.
    pub sockets: Option<usize>,
    /// `reload`: how often to look for a changed Corefile.
    pub reload: Option<Duration>,
    pub debug: bool,
    /// For each data file that is followed, why its latest contents are not in use.
    pub file_failures: Vec<Arc<Mutex<Vec<String>>>>,
    /// `cache`: what is to be saved, listed and flushed.
    pub cache: Option<Arc<CacheHandle>>,

    /// `health`: where to serve `/health`.
    pub health: Option<SocketAddr>,
    /// How long DNS is still served after a signal to stop.
    pub lameduck: Duration,
    /// `ready`: where to serve `/ready`.
    pub ready: Option<(SocketAddr, ReadyMode)>,
    /// The plugins that take time to become ready.
    pub readiness: Vec<Arc<dyn Readiness>>,
    /// `prometheus`: where to serve `/metrics`.
    pub metrics: Option<SocketAddr>,
    /// The certificate of that endpoint, if it is served over TLS.
    pub metrics_tls: Option<Arc<rustls::ServerConfig>>,
    /// The networks that may read that endpoint. If there are none, all may.
    pub metrics_clients: Vec<ipnet::IpNet>,

    /// Whether queries in classes other than IN are let in, on the whole listener.
    pub all_classes: bool,
    /// Zones whose names must never go to the fallback, such as the cluster domain.
    pub private_zones: Vec<Name>,
}

/// Whether `/ready` can go back to failing once it has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadyMode {
    UntilReady,
    Continuously,
}

/// A plugin that depends on something outside the process.
pub trait Readiness: Send + Sync {
    /// The directive's name, which `/ready` lists while it is not ready.
    fn name(&self) -> &'static str;

    fn is_ready(&self) -> bool;

    /// How long start-up waits for it before serving anyway.
    fn startup_timeout(&self) -> Duration;

    /// What is wrong at the moment, for `unloop status`.
    fn problem(&self) -> Option<String>;
}
