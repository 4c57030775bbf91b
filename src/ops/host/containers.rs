//! The running pods and other containers, and the nameservers that each was given when it started.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::root::read_bounded;
use super::{ETC_RESOLV_CONF, Root};
use crate::support::log::OneLine;
use crate::upstream::sources::resolv_conf::ResolvConf;

/// The kubelet has a folder here for each pod, named `NAMESPACE_NAME_UID`.
const POD_LOGS: &str = "/var/log/pods";

/// A pod, or a container outside Kubernetes.
#[derive(Debug)]
pub struct Container {
    /// `NAMESPACE/NAME`, if it is a pod.
    pub pod: Option<String>,
    /// One of its processes, and that one's name: `pause`, if it has one.
    pub pid: u32,
    pub program: String,
    pub has_host_network: bool,
    pub nameservers: Vec<IpAddr>,
    pub search: Vec<String>,
}

impl Container {
    /// Those whose resolv.conf is not the host's own file. Only root may look into all of them.
    pub fn all(root: &Root) -> Vec<Self> {
        let pods = pod_names(root);
        let host_file = root.locate(ETC_RESOLV_CONF).ok().and_then(|file| identity(&file));
        let network = |process: &Path| root.locate(process).ok()?.join("ns/net").read_link().ok();
        let host_network = network(Path::new("/proc/self"));
        let read = |process: PathBuf| {
            let pid = process.file_name()?.to_str()?.parse().ok()?;
            // Only the kernel can follow the `root` link, whose text is just "/".
            let file = root.locate(&process).ok()?.join("root/etc/resolv.conf");
            let id = identity(&file).filter(|id| Some(*id) != host_file)?;
            let conf = ResolvConf::parse(&read_bounded(&file).ok()?);
            let text = |name| root.read_text(process.join(name)).ok().flatten();
            let uid = text("cgroup").and_then(|cgroups| pod_uid(&cgroups));
            let container = Self {
                pod: uid.and_then(|uid| pods.get(&uid).cloned()),
                pid,
                program: text("comm")?.trim_end().to_owned(),
                has_host_network: network(&process) == host_network,
                nameservers: conf.nameservers.iter().map(|(server, _)| server.ip).collect(),
                search: conf.search,
            };
            Some((id, container))
        };
        // The processes of a pod or container share one file.
        let processes = root.list("/proc").unwrap_or_default();
        let mut found = Vec::from_iter(processes.into_iter().rev().filter_map(read));
        found.sort_by_key(|(_, container)| container.program == "pause");
        let by_file = BTreeMap::from_iter(found);
        let mut all = Vec::from_iter(by_file.into_values());
        all.sort_by(|a, b| (&a.pod, a.pid).cmp(&(&b.pod, b.pid)));
        all
    }

    /// Whether it sends queries to this address of the host.
    pub fn asks(&self, ip: IpAddr) -> bool {
        self.nameservers.contains(&ip) && (self.has_host_network || !ip.is_loopback())
    }
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pod {
            Some(pod) => write!(f, "pod {}", OneLine(pod)),
            None => write!(f, "the container of {} (process {})", OneLine(&self.program), self.pid),
        }
    }
}

fn identity(file: &Path) -> Option<(u64, u64)> {
    file.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// Each pod's `NAMESPACE/NAME`, by its UID.
fn pod_names(root: &Root) -> BTreeMap<String, String> {
    let parse = |dir: PathBuf| {
        let (name, uid) = dir.file_name()?.to_str()?.rsplit_once('_')?;
        Some((uid.to_owned(), name.replacen('_', "/", 1)))
    };
    root.list(POD_LOGS).unwrap_or_default().into_iter().filter_map(parse).collect()
}

/// A static pod's UID has no dashes, and the systemd cgroup driver writes them as underscores.
fn pod_uid(cgroups: &str) -> Option<String> {
    static UID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("pod([0-9a-f_-]{32,36})").expect("the pattern is valid"));
    Some(UID.captures(cgroups)?[1].replace('_', "-"))
}

#[cfg(test)]
mod tests {
    use super::pod_uid;

    #[test]
    fn a_pod_is_known_under_either_cgroup_driver() {
        let uid = "0b1c2d3e-0000-4000-8000-123456789abc";
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for path in [format!("/kubepods/pod{uid}/ab12"), format!("/kubepods.slice/{slice}/a")] {
            assert_eq!(pod_uid(&format!("0::{path}\n")).as_deref(), Some(uid));
        }
        assert_eq!(pod_uid("0::/system.slice/podman-1.scope\n"), None);
    }
}
