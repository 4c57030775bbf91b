//! The standard `process_*` series, and the build's version. What cannot be read is left out.

use std::sync::OnceLock;
use std::{fmt, fs};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::exposition::encode_gauge;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Fields of `/proc/self/stat`, numbered as in proc(5).
const START_TICKS: usize = 22;
const VIRTUAL_BYTES: usize = 23;
const RESIDENT_PAGES: usize = 24;

#[derive(Debug)]
pub(super) struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        // Dashboards find their instances through CoreDNS's series.
        let labels = [("goversion", ""), ("revision", ""), ("version", VERSION)];
        for (name, labels) in [("coredns_build", &labels[..]), ("unloop_build", &labels[2..])] {
            encoder
                .encode_descriptor(name, "The version of unloop.", None, MetricType::Info)?
                .encode_info(&labels)?;
        }

        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let cpu = ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        let help = "User and system CPU time.";
        cpu.encode(encoder.encode_descriptor(
            "process_cpu_seconds",
            help,
            None,
            cpu.metric_type(),
        )?)?;

        for (name, help, value) in gauges() {
            let Some(value) = value else { continue };
            encode_gauge(value, encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        Ok(())
    }
}

fn gauges() -> [(&'static str, &'static str, Option<f64>); 6] {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let limit = |resource| Some(getrlimit(resource).current.unwrap_or(u64::MAX) as f64);
    let resident = field(&stat, RESIDENT_PAGES).map(|pages| pages * page_size() as f64);
    let started = field(&stat, START_TICKS)
        .and_then(|ticks| Some(boot_time()? + ticks / clock_ticks_per_second() as f64));
    // Listing the descriptors takes one itself.
    let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64 - 1.0);
    [
        ("process_max_fds", "The limit on open file descriptors.", limit(Resource::Nofile)),
        ("process_open_fds", "Open file descriptors.", open),
        ("process_resident_memory_bytes", "Resident memory.", resident),
        ("process_start_time_seconds", "When the process started, in Unix time.", started),
        ("process_virtual_memory_bytes", "Virtual memory.", field(&stat, VIRTUAL_BYTES)),
        ("process_virtual_memory_max_bytes", "The limit on virtual memory.", limit(Resource::As)),
    ]
}

/// The second field is the program's name in parentheses, and may hold anything.
fn field(stat: &str, number: usize) -> Option<f64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

/// Remembered, so that a jump of the clock does not look like a restart.
fn boot_time() -> Option<f64> {
    static BOOT_TIME: OnceLock<f64> = OnceLock::new();
    BOOT_TIME.get().copied().or_else(|| {
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let seconds = stat.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
        Some(*BOOT_TIME.get_or_init(|| seconds))
    })
}
