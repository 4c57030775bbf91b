//! The pods that run on this host, found through /proc, so that no API server is needed.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::objects::SYSTEM_NAMESPACE;
use super::{Fact, Unavailable};
use crate::ops::host::{ETC_RESOLV_CONF, Root};
use crate::upstream::sources::resolv_conf::ResolvConf;

/// Where the kubelet keeps a folder `NAMESPACE_NAME_UID` for each pod.
const POD_LOGS: &str = "/var/log/pods";

/// It displays as `NAMESPACE/NAME`.
pub struct RunningPod {
    pub namespace: String,
    pub name: String,
    /// The pod's own copy, made when it started.
    pub resolv_conf: ResolvConf,
    /// Its network namespace, unless it shares ours.
    pub network: Option<PathBuf>,
    /// The ID and the program of each process.
    processes: Vec<(u32, String)>,
}

/// Sorted by namespace and name.
pub fn running_pods(root: &Root) -> Fact<Vec<RunningPod>> {
    let mut by_uid: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for dir in root.list("/proc").map_err(Unavailable::new)? {
        let read = |file| root.read_text(dir.join(file)).ok().flatten();
        if let Some(id) = dir.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok())
            && let Some(uid) = read("cgroup").and_then(|text| pod_uid(&text))
            && let Some(program) = read("comm")
        {
            by_uid.entry(uid).or_default().push((id, program.trim_end().to_owned()));
        }
    }
    let has_pods = !by_uid.is_empty();
    let read = |dir: PathBuf| {
        let [namespace, name, uid] = *Vec::from_iter(dir.file_name()?.to_str()?.split('_')) else {
            return None;
        };
        let mut processes = by_uid.remove(uid)?;
        processes.sort_by_key(|(id, program)| (program != "pause", *id));
        let (resolv_conf, network) = processes.iter().find_map(|(id, _)| look_into(root, *id))?;
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        Some(RunningPod { namespace, name, resolv_conf, network, processes })
    };
    let pods = Vec::from_iter(root.list(POD_LOGS).unwrap_or_default().into_iter().filter_map(read));
    if has_pods && pods.is_empty() {
        return Err(Unavailable::new(format!(
            "cannot look into this host's pods, which takes root and their folders in {POD_LOGS}"
        )));
    }
    Ok(pods)
}

/// A process's resolv.conf, and its network namespace if that is not ours.
fn look_into(root: &Root, process: u32) -> Option<(ResolvConf, Option<PathBuf>)> {
    // Only the kernel can follow the links in this folder.
    let dir = root.locate(format!("/proc/{process}")).ok()?;
    let file = dir.join("root").join(ETC_RESOLV_CONF.trim_start_matches('/'));
    // A runtime mounts a plain file there. A link would lead to one of the host's.
    file.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    let inode = |path: &Path| Some(path.metadata().ok()?.ino());
    let (network, ours) = (dir.join("ns/net"), inode("/proc/self/ns/net".as_ref()));
    let is_its_own = inode(&network).is_some_and(|theirs| Some(theirs) != ours);
    Some((ResolvConf::read(&file).ok()?, is_its_own.then_some(network)))
}

/// From `kubepods/burstable/podUID`, or systemd's `kubepods-burstable-podU_I_D.slice`.
fn pod_uid(cgroups: &str) -> Option<String> {
    let paths = cgroups.lines().filter_map(|line| Some(line.split_once("kubepods")?.1));
    let uid = paths.flat_map(|path| path.split('/')).find_map(|part| {
        let uid = part.trim_end_matches(".slice").rsplit_once("pod")?.1;
        (uid.len() >= 32).then_some(uid)
    });
    Some(uid?.replace('_', "-"))
}

impl RunningPod {
    pub fn is_cluster_dns(&self) -> bool {
        self.namespace == SYSTEM_NAMESPACE
            && ["coredns-", "rke2-coredns-"].iter().any(|start| self.name.starts_with(start))
            && !self.name.contains("autoscaler")
    }

    /// The ID of a process that runs `program`.
    pub fn process(&self, program: &str) -> Option<u32> {
        self.processes.iter().find(|(_, name)| name == program).map(|(id, _)| *id)
    }
}

impl fmt::Display for RunningPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::pod_uid;

    #[test]
    fn both_cgroup_drivers_name_the_pod() {
        let uid = "0d5c1f0e-7b1a-4c55-9d3e-2f6a8b9c0d1e";
        let slice = format!("kubepods-besteffort-pod{}.slice", uid.replace('-', "_"));
        for cgroups in [
            format!("2:rdma:/\n1:cpu:/kubepods/burstable/pod{uid}/1f2e\n"),
            format!("0::/kubepods.slice/kubepods-besteffort.slice/{slice}/cri-containerd-1f.scope"),
        ] {
            assert_eq!(pod_uid(&cgroups).as_deref(), Some(uid));
        }
        assert_eq!(pod_uid("0::/system.slice/podman.service\n"), None);
    }
}
