//! The flags that turn a command from this host to a whole cluster.

use std::path::PathBuf;

use crate::ops::discovery::{Api, Kubeconfig};
use crate::ops::host::Root;

#[derive(clap::Args)]
pub(super) struct ClusterArgs {
    /// Act on every node of a cluster, whose override is the ConfigMap kube-system/unloop-override
    #[arg(long, global = true)]
    pub cluster: bool,
    /// The cluster [default: kubectl's, or else the one that the host's distribution keeps]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    /// `None` without `--cluster`.
    pub fn api(&self) -> anyhow::Result<Option<Api>> {
        // clap cannot require one global flag of another across a subcommand.
        if !self.cluster && self.kubeconfig.is_some() {
            let kind = clap::error::ErrorKind::MissingRequiredArgument;
            clap::Error::raw(kind, "--kubeconfig needs --cluster\n").exit();
        }
        if !self.cluster {
            return Ok(None);
        }
        let kubeconfig = Kubeconfig::find(self.kubeconfig.as_deref(), &Root::new(None)?)?;
        Ok(Some(Api::open(&kubeconfig)?))
    }
}
