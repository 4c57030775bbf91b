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
use crate::common::names::Name;
use crate::common::server::{Sandbox, Server};
use crate::common::table::progress;
use crate::common::upstream::{Behaviour, Upstream};
use crate::common::{interrupt, launch};

/// A zone whose only upstream never answers.
pub const SILENT_ZONE: &str = "silent.test";
/// A zone whose block is rewritten for each reload. It has no cache, so changes show at once.
pub const EDITED_ZONE: &str = "edited.test";
/// Small enough to be full early on, after which memory has no reason to grow.
const CACHE_CAPACITY: u64 = 2_000;
/// Less than the flood and its retries ask for.
const MAX_QPS: u32 = 4_000;
const WORKERS: usize = 2;

pub struct Fixture {
    pub unloop: PathBuf,
    pub server: Server,
    pub http: Http,
    /// Always answers, so every query can be answered whatever the first upstream does.
    pub second: Upstream,
    pub start: Instant,
    pub length: Duration,
    /// Held during a descriptor outage, and during an edit, which needs the server to open files.
    pub descriptors: FairMutex<()>,
    /// Counts the starts and ends of descriptor outages, so it is odd during one.
    descriptor_outages: AtomicU64,
    has_failed: AtomicBool,
    fixed_blocks: String,
    _silent: Upstream,
}

impl Fixture {
    pub fn start(unloop: PathBuf, first: SocketAddr, length: Duration) -> Result<Self> {
        let (second, silent) = (Upstream::start()?, Upstream::start()?);
        silent.set_behaviour(Behaviour::Silent);
        let (sandbox, http) = (Sandbox::new()?, Http::on_free_ports()?);
        let main = [
            corefile::stock(&http),
            corefile::cache(CACHE_CAPACITY),
            if launch::may_use_kernel_cache() { "kernel_cache\n" } else { "" }.to_owned(),
            corefile::forward_in_order(first, second.address),
        ];
        let rate_limited = format!("forward . {} {{\nmax_qps {MAX_QPS}\n}}", silent.address);
        let fixed_blocks = corefile::block(".", sandbox.address, &main.concat())
            + &corefile::block(SILENT_ZONE, sandbox.address, &rate_limited);
        sandbox.write("Corefile", &fixed_blocks)?;
        let mut command = sandbox.unloop_serve(&unloop, WORKERS);
        clock::preload_faketime(&mut command, &sandbox)?;
        let server = Server::spawn("unloop", &command, sandbox, &[])?;
        server.wait_for_answer(&Query::a(&Name::fresh()))?;
        // The program is loaded after the first answer, and its descriptors are no leak.
        interrupt::wait_until("the kernel cache is attached", || {
            let status = server.sandbox.status(&unloop)?;
            Ok(!launch::may_use_kernel_cache() || status["kernel_cache"]["interfaces"][0] == "lo")
        })?;
        progress(format_args!("unloop is process {}", server.process.id()));
        Ok(Self {
            unloop,
            server,
            http,
            second,
            start: Instant::now(),
            length,
            descriptors: FairMutex::new(()),
            descriptor_outages: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            fixed_blocks,
            _silent: silent,
        })
    }

    /// Writes a Corefile in which [`EDITED_ZONE`] itself has this address.
    pub fn write_corefile(&self, address: Ipv4Addr) -> Result<()> {
        let hosts = format!("hosts /dev/null {{\n{address} {EDITED_ZONE}\n}}");
        let edited = corefile::block(EDITED_ZONE, self.server.address(), &hosts);
        self.server.sandbox.write("Corefile", &format!("{}{edited}", self.fixed_blocks))
    }

    pub fn is_running(&self) -> bool {
        self.start.elapsed() < self.length
            && !self.has_failed.load(Ordering::Relaxed)
            && interrupt::check().is_ok()
    }

    pub fn end_on_error<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))
    }

    /// Call this when descriptors begin to run out, and again when that is over.
    pub fn toggle_descriptor_outage(&self) {
        self.descriptor_outages.fetch_add(1, Ordering::SeqCst);
    }

    /// Runs `attempt`, and says whether the server was out of descriptors at any time during it.
    pub fn noting_descriptor_outage<T>(&self, attempt: impl FnOnce() -> T) -> (T, bool) {
        let before = self.descriptor_outages.load(Ordering::SeqCst);
        let outcome = attempt();
        (outcome, before % 2 == 1 || before != self.descriptor_outages.load(Ordering::SeqCst))
    }
}
