//! The pods that run on this host. Finding them takes no API server.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use super::objects::SYSTEM_NAMESPACE;
use super::{Fact, Unavailable};
use crate::ops::host::{Container, Root};

/// It displays as `NAMESPACE/NAME`.
pub struct RunningPod {
    pub namespace: String,
    pub name: String,
    /// From its own resolv.conf, which was made when it started.
    pub nameservers: Vec<IpAddr>,
    pub search: Vec<String>,
    /// Its network namespace, unless it shares the host's.
    pub network: Option<PathBuf>,
    /// The ID of its `pause` process, which some runtimes do without.
    pub sandbox: Option<u32>,
}

/// Sorted by namespace and name.
pub fn running_pods(root: &Root) -> Fact<Vec<RunningPod>> {
    if root.is_live() && !rustix::process::geteuid().is_root() {
        return Err(Unavailable::new("only root may look into this host's pods"));
    }
    let pod = |container: Container| {
        let Container { pod, pid, program, has_host_network, nameservers, search } = container;
        let (namespace, name) = pod.as_ref()?.split_once('/')?;
        // Only the kernel can follow the link at the end.
        let network = root.locate_nofollow(format!("/proc/{pid}/ns/net")).ok();
        Some(RunningPod {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            nameservers,
            search,
            network: network.filter(|_| !has_host_network),
            sandbox: (program == "pause").then_some(pid),
        })
    };
    let mut pods = Vec::from_iter(Container::all(root).into_iter().filter_map(pod));
    // A runtime may give each container a copy of the file.
    pods.sort_by_key(|pod| (pod.to_string(), pod.sandbox.is_none()));
    pods.dedup_by_key(|pod| pod.to_string());
    Ok(pods)
}

impl RunningPod {
    pub fn is_cluster_dns(&self) -> bool {
        self.namespace == SYSTEM_NAMESPACE
            && ["coredns-", "rke2-coredns-"].iter().any(|start| self.name.starts_with(start))
            && !self.name.contains("autoscaler")
    }
}

impl fmt::Display for RunningPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
