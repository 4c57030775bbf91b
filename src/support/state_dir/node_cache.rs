//! Finding the node's cache from the node, although its state directory is inside its pod.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::thread::CapabilitySet;

use super::SYSTEM_DIR;

/// The state directory of the newest unloop that runs with `-localip` in this network. Only root
/// and that daemon's own user can find it.
pub(super) fn state_dir() -> Option<PathBuf> {
    let processes = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path());
    let found = processes.filter_map(|process| Some((start_time(&process)?, dir_of(&process)?)));
    found.max().map(|(_, dir)| dir)
}

/// `None` for another program.
fn start_time(process: &Path) -> Option<u64> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    stat.split_once(" (unloop) ")?.1.split(' ').nth(19)?.parse().ok()
}

fn dir_of(process: &Path) -> Option<PathBuf> {
    let words = |file| fs::read(process.join(file)).ok();
    let (arguments, environment) = (words("cmdline")?, words("environ")?);
    let is_flag = |word: &[u8]| word.starts_with(b"-localip") || word.starts_with(b"--localip");
    if !arguments.split(|&byte| byte == 0).any(is_flag) || !administers_our_network(process)? {
        return None;
    }
    let mut variables = environment.split(|&byte| byte == 0);
    let named = variables.find_map(|it| it.strip_prefix(b"UNLOOP_STATE_DIR="));
    let dir = named.map_or(Path::new(SYSTEM_DIR), |it| Path::new(OsStr::from_bytes(it)));
    let dir = process.join("root").join(dir.strip_prefix("/").ok()?);
    dir.join("control.sock").exists().then_some(dir)
}

/// Any user can give a process our name and flags, but not this.
fn administers_our_network(process: &Path) -> Option<bool> {
    for namespace in ["ns/net", "ns/user"] {
        let of = |process: &Path| fs::read_link(process.join(namespace)).ok();
        if of(process) != of(Path::new("/proc/self")) {
            return Some(false);
        }
    }
    let status = fs::read_to_string(process.join("status")).ok()?;
    let permitted = status.lines().find_map(|line| line.strip_prefix("CapPrm:"))?;
    let permitted =
        CapabilitySet::from_bits_retain(u64::from_str_radix(permitted.trim(), 16).ok()?);
    Some(permitted.contains(CapabilitySet::NET_ADMIN))
}
