//! What earlier runs did to a host.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::address::Listener;
use super::entry::Entry;
use super::{Options, Target, microk8s, paths};
use crate::ops::host::Root;
use crate::upstream::sources::resolv_conf::ResolvConf;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub target: Target,
    pub options: Options,
    pub listener: Listener,
    /// The kubelet's service, if pods are pointed at unloop.
    pub kubelet_unit: Option<String>,
    /// The resolv.conf that the kubelet was told to use before.
    pub former_resolv_conf: Option<PathBuf>,
    /// In the order in which they were first written.
    pub files: Vec<Managed>,
    /// Those that had to be made, parents first.
    pub directories: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Managed {
    pub path: PathBuf,
    pub part: Part,
    /// Whether something stood here before, and is kept at [`backup_path`].
    pub replaced: bool,
    /// The fingerprint of each version written, newest last. Anything else is someone's edit.
    pub written: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Part {
    Binary,
    Corefile,
    Unit,
    /// Started by us, and then rewritten by the DHCP client.
    LeaseFile,
    PodResolvConf,
    ClusterDropIn,
    KubeletArguments,
    ResolverDropIn,
    HostResolvConf,
}

/// Each stage depends on those before it: they go in in this order, and come out in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Service,
    /// The file that a running kubelet reads for each new pod.
    Pods,
    /// What tells the kubelet to use that file.
    Cluster,
    Host,
}

/// A path as it is, and as it would be without unloop.
pub(super) struct Survey {
    pub current: Entry,
    pub original: Entry,
    /// Whether `current` holds someone's edit that `original` lacks.
    pub has_edit: bool,
}

impl Part {
    pub fn stage(self) -> Stage {
        match self {
            Self::Binary | Self::Corefile | Self::Unit | Self::LeaseFile => Stage::Service,
            Self::PodResolvConf => Stage::Pods,
            Self::ClusterDropIn | Self::KubeletArguments => Stage::Cluster,
            Self::ResolverDropIn | Self::HostResolvConf => Stage::Host,
        }
    }
}

impl Record {
    pub fn read(root: &Root) -> anyhow::Result<Option<Self>> {
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes);
        root.read(paths::RECORD)?.map(parse).transpose().with_context(|| {
            format!("{} is damaged; the originals are in {}", paths::RECORD, paths::REPLACED_DIR)
        })
    }

    pub fn to_entry(&self) -> anyhow::Result<Entry> {
        Ok(Entry::text(serde_json::to_string_pretty(self)? + "\n"))
    }

    pub fn find(&self, path: &Path) -> Option<&Managed> {
        self.files.iter().find(|file| file.path == path)
    }
}

impl Survey {
    pub fn new(root: &Root, record: Option<&Record>, path: &Path) -> anyhow::Result<Self> {
        let current = Entry::read(root, path)?;
        let Some((record, file)) = record.and_then(|record| Some((record, record.find(path)?)))
        else {
            return Ok(Self { original: current.clone(), current, has_edit: false });
        };
        let backup = read_backup(root, file)?;
        let (original, has_edit) = match file.part {
            // The backup goes with the newest version only: older ones held other arguments.
            Part::KubeletArguments if file.written.last() != Some(&current.fingerprint()) => {
                (microk8s::unwired(&current, &backup), false)
            }
            _ if file.written.contains(&current.fingerprint()) => (backup, false),
            _ if current == Entry::Absent || current == backup => (backup, false),
            Part::Binary | Part::LeaseFile => (backup, false),
            // A DHCP client or the administrator has taken it back, and knows better than we do.
            Part::HostResolvConf if !names(&current, record.listener.ip) => {
                (current.clone(), false)
            }
            _ => (backup, true),
        };
        Ok(Self { current, original, has_edit })
    }
}

fn names(resolv_conf: &Entry, ip: IpAddr) -> bool {
    ResolvConf::parse(resolv_conf.bytes()).nameservers.iter().any(|(server, _)| server.ip == ip)
}

fn read_backup(root: &Root, file: &Managed) -> anyhow::Result<Entry> {
    if !file.replaced {
        return Ok(Entry::Absent);
    }
    let path = backup_path(&file.path);
    let backup = Entry::read(root, &path)?;
    ensure!(
        backup != Entry::Absent,
        "{} is gone; put there what {} should go back to",
        path.display(),
        file.path.display()
    );
    Ok(backup)
}

/// `/etc/resolv.conf` is kept as `etc-resolv.conf`.
pub(super) fn backup_path(path: &Path) -> PathBuf {
    let name = path.to_string_lossy().trim_start_matches('/').replace('/', "-");
    Path::new(paths::REPLACED_DIR).join(name)
}
