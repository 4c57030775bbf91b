//! The pods that have clients' addresses. They are listed on a thread, as a cluster may be slow.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::ops::discovery::objects::Pod;
use crate::ops::discovery::{Cluster, Fact, Kubeconfig, Unavailable};
use crate::ops::host::Root;

const REFRESH: Duration = Duration::from_secs(60);

pub struct PodName {
    /// As `namespace/name`.
    pub name: String,
    pub is_cluster_dns: bool,
}

pub type ByAddress = HashMap<IpAddr, PodName>;

pub struct Pods {
    lists: Receiver<Fact<ByAddress>>,
    latest: Option<Fact<ByAddress>>,
}

impl Pods {
    pub fn follow(kubeconfig: Option<PathBuf>) -> Self {
        let (send, lists) = mpsc::channel();
        std::thread::spawn(move || {
            let root = Root::new(None).map_err(Unavailable::from);
            // A host without a cluster is no fault, so there is nothing to say.
            let Ok(kubeconfig) = root.and_then(|it| Kubeconfig::find(kubeconfig.as_deref(), &it))
            else {
                return;
            };
            while send.send(list(kubeconfig.clone())).is_ok() {
                std::thread::sleep(REFRESH);
            }
        });
        Self { lists, latest: None }
    }

    /// The latest list, or `None` without a cluster. It waits up to `timeout` for the first.
    pub fn latest(&mut self, timeout: Duration) -> Option<&Fact<ByAddress>> {
        if self.latest.is_none() {
            self.latest = match self.lists.recv_timeout(timeout) {
                Ok(list) => Some(list),
                Err(RecvTimeoutError::Timeout) if !timeout.is_zero() => {
                    Some(Err(Unavailable::new("the cluster has not listed them yet")))
                }
                Err(_) => None,
            };
        }
        for list in self.lists.try_iter() {
            // Old names are better than none.
            if list.is_ok() || !matches!(self.latest, Some(Ok(_))) {
                self.latest = Some(list);
            }
        }
        self.latest.as_ref()
    }
}

fn list(kubeconfig: Kubeconfig) -> Fact<ByAddress> {
    let mut by_address = ByAddress::new();
    for pod in Cluster::connect(kubeconfig)?.api.list::<Pod>("/api/v1/pods", "")? {
        for address in pod.own_addresses() {
            let name = format!("{}/{}", pod.metadata.namespace, pod.metadata.name);
            by_address.insert(address, PodName { name, is_cluster_dns: pod.is_cluster_dns() });
        }
    }
    Ok(by_address)
}
