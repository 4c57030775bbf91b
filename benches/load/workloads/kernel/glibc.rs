//! Whole lookups by the C library, in a process with a pod's resolv.conf.

use std::net::ToSocketAddrs;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::common::median;
use crate::common::server::Server;
use crate::common::table::paragraph;

const FLAG: &str = "--look-up-for-ms";
const SEARCH: &str = "search default.svc.cluster.local svc.cluster.local cluster.local";
/// It is denied under each search domain first, for A and for AAAA.
const NAME: &str = "api.example.com";

/// The median time of a lookup, in microseconds. Call it in the pod's network.
pub fn time(server: &Server, length: Duration) -> Result<f64> {
    let text = format!("nameserver {}\n{SEARCH}\noptions ndots:5\n", server.address().ip());
    server.sandbox.write("resolv.conf", &text)?;
    let script = r#"mount -n --bind resolv.conf /etc/resolv.conf && exec "$0" "$@""#;
    let output = Command::new("unshare")
        .args(["--mount", "--propagation", "private", "sh", "-c", script])
        .arg(std::env::current_exe()?)
        .args([FLAG, &length.as_millis().to_string()])
        .current_dir(server.sandbox.dir())
        .output()?;
    ensure!(output.status.success(), "{NAME}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().parse()?)
}

/// The process that [`time`] starts, if this is it.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    arguments.next().filter(|flag| flag == FLAG)?;
    let end = Instant::now() + Duration::from_millis(arguments.next()?.parse().ok()?);
    let mut times = Vec::new();
    while times.is_empty() || Instant::now() < end {
        let start = Instant::now();
        if (NAME, 443).to_socket_addrs().map_or(0, Iterator::count) != 2 {
            return Some(ExitCode::FAILURE);
        }
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    paragraph(median(times));
    Some(ExitCode::SUCCESS)
}
