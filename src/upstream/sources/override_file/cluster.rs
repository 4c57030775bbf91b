//! The override that a whole cluster shares, which a node's own file is laid over.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Notify;

use super::{MAX_SIZE, Override};
use crate::corefile::Diagnostic;
use crate::k8s::{ApiContext, KeyError, OverrideConfigMap};
use crate::support::state_dir::{LastGoodCopy, StateDir};
use crate::support::{log, watch};

/// Stands for the file's name in errors, and in the source of an upstream.
pub const CLUSTER_SOURCE: &str = "configmap/unloop-override";

/// How a daemon reaches the cluster whose override it follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FollowCluster {
    /// With the service account of its pod.
    InCluster,
    Kubeconfig(PathBuf),
}

pub struct ClusterOverride {
    /// The last good one. `None` until the API server has given one, if no copy was saved.
    pub current: Option<Override>,
    /// Why the ConfigMap was refused.
    pub error: Option<Diagnostic>,
    config_map: OverrideConfigMap,
    /// The contents that were last parsed.
    seen: Option<Result<Arc<[u8]>, KeyError>>,
    copy: LastGoodCopy,
}

impl ClusterOverride {
    /// Starts from the saved copy, and signals `changed` when there is reason to refresh.
    pub fn follow(
        cluster: &FollowCluster,
        state: &StateDir,
        context: &Arc<ApiContext>,
        changed: Arc<Notify>,
    ) -> Self {
        let kubeconfig = match cluster {
            FollowCluster::InCluster => None,
            FollowCluster::Kubeconfig(path) => Some(path.as_path()),
        };
        let path = state.last_good_cluster_override();
        let saved = watch::read(&path, MAX_SIZE).ok();
        let current = saved.and_then(|bytes| Override::parse(&path, &bytes).ok());
        if let Some(saved) = &current {
            log::info!("override: starting from the saved {CLUSTER_SOURCE}, {}", saved.describe());
        }
        Self {
            current,
            error: None,
            config_map: OverrideConfigMap::follow(kubeconfig, context, changed),
            seen: None,
            copy: LastGoodCopy::new(state.clone(), path, "cluster's override"),
        }
    }

    /// Takes in the ConfigMap's latest contents, and says whether they are new.
    pub async fn refresh(&mut self) -> bool {
        let Some(latest) = self.config_map.contents().filter(|it| self.seen.as_ref() != Some(it))
        else {
            return false;
        };
        self.seen = Some(latest.clone());
        let parse =
            |bytes: Arc<[u8]>| Ok((Override::parse(Path::new(CLUSTER_SOURCE), &bytes)?, bytes));
        match latest.map_err(|error| Diagnostic::unplaced(error.to_string())).and_then(parse) {
            Ok((parsed, bytes)) => {
                log::info!("override: {CLUSTER_SOURCE} is in force, {}", parsed.describe());
                (self.current, self.error) = (Some(parsed), None);
                // An empty copy would not be written, and it must tell "none" from "not known".
                self.copy.save(if bytes.is_empty() { b"\n"[..].into() } else { bytes }).await;
            }
            Err(error) => {
                self.error = Some(error);
                self.problems().for_each(|problem| log::error!("override: {problem}"));
            }
        }
        true
    }

    /// Whether it has yet to give its first contents or its first failure.
    pub fn is_starting(&self) -> bool {
        self.current.is_none() && self.problems().next().is_none()
    }

    /// Whether the ConfigMap is broken, and there is no good copy.
    pub fn is_lost(&self) -> bool {
        self.current.is_none() && self.error.is_some()
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let effect = match self.current {
            Some(_) => "the cluster's last good override is in force",
            None => "the cluster's override is not in force, and has no good copy",
        };
        let causes = self.error.iter().map(ToString::to_string).chain(self.config_map.problem());
        causes.map(move |cause| format!("{effect}: {cause}"))
    }
}

impl Override {
    /// This override laid over `base`. Each zone, host or fallback that it names is its alone.
    pub fn over(&self, base: &Self) -> Self {
        let mut merged = base.clone();
        merged.zones.extend(self.zones.clone());
        merged.hosts.extend(self.hosts.clone());
        if !self.fallback.is_empty() {
            merged.fallback.clone_from(&self.fallback);
        }
        merged
    }
}
