//! Start-up and exit, for both the load benchmark and the soak.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use super::interrupt;
use super::table::progress;

const ISOLATED: &str = "UNLOOP_BENCH_ISOLATED";

#[derive(clap::Args)]
pub struct CommonOptions {
    /// The unloop to measure [default: the one that Cargo built]
    #[arg(long, value_name = "PATH", value_parser = existing)]
    #[arg(default_value = env!("CARGO_BIN_EXE_unloop"), hide_default_value = true)]
    pub unloop: PathBuf,

    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Servers run in directories of their own, where a relative path would lead nowhere.
pub fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

pub fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "must be above zero");
    Ok(duration)
}

/// Runs `body`, which returns whether it passed, in a network namespace if we may make one.
pub fn main(body: impl FnOnce() -> Result<bool>) -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, with no arguments.
    if env::args_os().len() == 1 {
        progress("Run this with `cargo bench`, or pass it `--bench`.");
        return ExitCode::SUCCESS;
    }
    match prepare().and_then(|()| body()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            progress(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn prepare() -> Result<()> {
    if is_isolated() {
        ensure!(succeeds(Command::new("ip").args(LOOPBACK_UP)), "cannot bring up loopback");
    } else if succeeds(unshare().arg("ip").args(LOOPBACK_UP)) {
        let arguments: Vec<OsString> = env::args_os().skip(1).collect();
        let error = unshare().arg(env::current_exe()?).args(arguments).exec();
        return Err(error).context("cannot run unshare");
    }
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    interrupt::watch()
}

const LOOPBACK_UP: [&str; 4] = ["link", "set", "lo", "up"];

pub fn is_isolated() -> bool {
    env::var_os(ISOLATED).is_some()
}

/// Root of a user namespace, which has a map of one user, may not load programs.
pub fn may_use_kernel_cache() -> bool {
    let users = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    is_isolated() && users.contains(&u32::MAX.to_string())
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.arg("--net").env(ISOLATED, "1");
    if !geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}
