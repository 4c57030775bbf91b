//! The unloop under test, and what the soak's threads share.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::FairMutex;

use crate::clock;
use crate::common::corefile::{self, Http};
use crate::common::dns::Query;
use crate::common::interrupt;
use crate::common::names::Name;
use crate::common::server::{Server, Site};
use crate::common::table::progress;
use crate::common::upstream::{Behaviour, Upstream};

/// Its only upstream never answers.
pub const SILENT_ZONE: &str = "silent.test";
/// Its block is rewritten for each reload. It has no cache, so changes show at once.
pub const EDITED_ZONE: &str = "edited.test";
/// Small enough to be full early on, after which memory has no reason to grow.
const CACHE_CAPACITY: u64 = 2_000;
/// Less than the flood and its retries ask for.
const MAX_QPS: u32 = 4_000;
const WORKERS: usize = 2;

pub struct World {
    pub unloop: PathBuf,
    pub server: Server,
    pub http: Http,
    /// Always answers, so every query can be answered whatever the first upstream does.
    pub second: Upstream,
    pub start: Instant,
    pub length: Duration,
    /// Held to take the server's descriptors away, and by whoever needs it to have some.
    pub descriptors: FairMutex<()>,
    /// Odd while the server has no descriptors to spare.
    starvation: AtomicU64,
    has_failed: AtomicBool,
    fixed_blocks: String,
    _silent: Upstream,
}

impl World {
    pub fn start(unloop: PathBuf, first: SocketAddr, length: Duration) -> Result<Self> {
        let (second, silent) = (Upstream::start()?, Upstream::start()?);
        silent.behave(Behaviour::Silent);
        let (site, http) = (Site::new()?, Http::on_free_ports()?);
        let main = [
            corefile::stock(&http),
            corefile::cache(CACHE_CAPACITY),
            corefile::forward_in_order(first, second.address),
        ];
        let rate_limited = format!("forward . {} {{\nmax_qps {MAX_QPS}\n}}", silent.address);
        let fixed_blocks = corefile::block(".", site.address, &main.concat())
            + &corefile::block(SILENT_ZONE, site.address, &rate_limited);
        site.write("Corefile", &fixed_blocks)?;
        let mut command = site.unloop_serve(&unloop, WORKERS);
        clock::take_over(&mut command, &site)?;
        let server = Server::spawn("unloop", &command, site, &[])?;
        server.await_answer(&Query::a(&Name::fresh()))?;
        progress(format_args!("unloop is process {}", server.process.id()));
        Ok(Self {
            unloop,
            server,
            http,
            second,
            start: Instant::now(),
            length,
            descriptors: FairMutex::new(()),
            starvation: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            fixed_blocks,
            _silent: silent,
        })
    }

    /// Writes a Corefile in which [`EDITED_ZONE`] itself has this address.
    pub fn write_corefile(&self, address: Ipv4Addr) -> Result<()> {
        let hosts = format!("hosts /dev/null {{\n{address} {EDITED_ZONE}\n}}");
        let edited = corefile::block(EDITED_ZONE, self.server.address(), &hosts);
        self.server.site.write("Corefile", &format!("{}{edited}", self.fixed_blocks))
    }

    pub fn goes_on(&self) -> bool {
        self.start.elapsed() < self.length
            && !self.has_failed.load(Ordering::Relaxed)
            && interrupt::check().is_ok()
    }

    pub fn end_on_error<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))
    }

    /// Call this when descriptors begin to run out, and again when that is over.
    pub fn toggle_starvation(&self) {
        self.starvation.fetch_add(1, Ordering::SeqCst);
    }

    /// Runs `attempt`, and says whether the server was out of descriptors at any time during it.
    pub fn noting_starvation<T>(&self, attempt: impl FnOnce() -> T) -> (T, bool) {
        let before = self.starvation.load(Ordering::SeqCst);
        let outcome = attempt();
        (outcome, before % 2 == 1 || before != self.starvation.load(Ordering::SeqCst))
    }
}
