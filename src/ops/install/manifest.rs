//! `installed.json`: what `install` did to a host. Its field and variant names must not change.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::address::ListenAddress;
use super::targets::microk8s;
use super::{FileState, InstallTarget, Options, paths};
use crate::ops::host::Root;
use crate::upstream::sources::resolv_conf::ResolvConf;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub target: InstallTarget,
    pub options: Options,
    pub listener: ListenAddress,
    /// The kubelet's service, if pods are pointed at unloop.
    pub kubelet_unit: Option<String>,
    /// The resolv.conf that the kubelet was told to use before.
    pub former_resolv_conf: Option<PathBuf>,
    /// Whether the host was found to run inside another cluster that has the same domain.
    #[serde(default)]
    pub is_tenant: bool,
    /// In the order in which they were first written.
    pub files: Vec<ManagedFile>,
    /// The directories that `install` created, parents first.
    pub directories: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ManagedFile {
    pub path: PathBuf,
    pub part: FileKind,
    /// Whether the path existed before. The original is kept at [`backup_path`].
    pub replaced: bool,
    /// The fingerprint of each version written, newest last. Anything else is someone's edit.
    pub written: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FileKind {
    Binary,
    Corefile,
    Unit,
    /// Created empty by `install`, and then rewritten by the DHCP client.
    LeaseFile,
    PodResolvConf,
    ClusterDropIn,
    #[serde(rename = "kubelet-arguments")]
    Microk8sArguments,
    KubeliteArguments,
    /// Keeps a program that rejects the host's new resolv.conf from using a public resolver.
    FallbackGuard,
    ResolverDropIn,
    HostResolvConf,
}

/// Each stage depends on those before it: they are installed in order, and removed in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Service,
    /// The file that a running kubelet reads for each new pod.
    Pods,
    /// The setting that makes the kubelet use that file.
    Cluster,
    Host,
}

/// A path as it is, and as it would be without unloop.
pub(super) struct FileVersions {
    pub current: FileState,
    pub original: FileState,
    /// Whether `current` holds someone's edit that `original` lacks.
    pub has_edit: bool,
}

impl FileKind {
    pub fn stage(self) -> Stage {
        match self {
            Self::Binary | Self::Corefile | Self::Unit | Self::LeaseFile => Stage::Service,
            Self::PodResolvConf => Stage::Pods,
            Self::ClusterDropIn | Self::Microk8sArguments | Self::KubeliteArguments => {
                Stage::Cluster
            }
            Self::FallbackGuard | Self::ResolverDropIn | Self::HostResolvConf => Stage::Host,
        }
    }
}

impl Manifest {
    pub fn read(root: &Root) -> anyhow::Result<Option<Self>> {
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes);
        root.read(paths::MANIFEST)?.map(parse).transpose().with_context(|| {
            format!("{} is damaged; the originals are in {}", paths::MANIFEST, paths::REPLACED_DIR)
        })
    }

    pub fn to_file(&self) -> anyhow::Result<FileState> {
        Ok(FileState::text(serde_json::to_string_pretty(self)? + "\n"))
    }

    pub fn find(&self, path: &Path) -> Option<&ManagedFile> {
        self.files.iter().find(|file| file.path == path)
    }
}

impl FileVersions {
    pub fn new(root: &Root, manifest: Option<&Manifest>, path: &Path) -> anyhow::Result<Self> {
        let current = FileState::read(root, path)?;
        let Some((manifest, file)) = manifest.zip(manifest.and_then(|it| it.find(path))) else {
            return Ok(Self { original: current.clone(), current, has_edit: false });
        };
        let backup = read_backup(root, file)?;
        let hash = current.fingerprint();
        let is_edited =
            !file.written.contains(&hash) && current != FileState::Absent && current != backup;
        let (original, has_edit) = match file.part {
            // The backup matches only the newest version written, so derive the original.
            FileKind::Microk8sArguments if file.written.last() != Some(&hash) => {
                (microk8s::restore_flag(&current, &backup), false)
            }
            FileKind::KubeliteArguments if file.written.last() != Some(&hash) => {
                (microk8s::without_kubelite_line(&current), false)
            }
            // A DHCP client or the administrator has rewritten the file without unloop: keep it.
            FileKind::HostResolvConf
                if is_edited && !has_nameserver(&current, manifest.listener.ip) =>
            {
                (current.clone(), false)
            }
            // These are expected to change, so no copy of the change is saved.
            FileKind::Binary | FileKind::LeaseFile => (backup, false),
            _ => (backup, is_edited),
        };
        Ok(Self { current, original, has_edit })
    }
}

fn has_nameserver(resolv_conf: &FileState, ip: IpAddr) -> bool {
    ResolvConf::parse(resolv_conf.bytes()).nameservers.iter().any(|(server, _)| server.ip == ip)
}

fn read_backup(root: &Root, file: &ManagedFile) -> anyhow::Result<FileState> {
    if !file.replaced {
        return Ok(FileState::Absent);
    }
    let path = backup_path(&file.path);
    let backup = FileState::read(root, &path)?;
    ensure!(
        backup != FileState::Absent,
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

/// The target of the install that has replaced the host's resolv.conf, if one has.
pub fn taken_over_for(root: &Root) -> Option<InstallTarget> {
    let manifest = Manifest::read(root).ok()??;
    manifest
        .files
        .iter()
        .any(|file| file.part == FileKind::HostResolvConf)
        .then_some(manifest.target)
}
