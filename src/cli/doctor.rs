//! `unloop doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use ipnet::IpNet;

use super::{StateArgs, cidr, output};
use crate::dns::wire::Name;
use crate::ops::doctor::{self, Options};
use crate::ops::host::Root;
use crate::support::state_dir::{SYSTEM_DIR, StateDir};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Read the host's files under this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// The cluster [default: kubectl's, or else the one that the host's distribution keeps]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The cluster that this one runs inside, whose ranges must not overlap its own
    #[arg(long, value_name = "FILE")]
    parent_kubeconfig: Option<PathBuf>,
    /// A range of the cluster that this one runs inside
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = cidr::range)]
    parent_cidr: Vec<IpNet>,
    /// A name that fails to resolve
    #[arg(long)]
    name: Option<Name>,
    /// Send no DNS queries
    #[arg(long)]
    offline: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> anyhow::Result<ExitCode> {
    let root = Root::new(arguments.root.as_deref())?;
    // Under `--root`, use that tree's state directory, not that of this machine's daemon.
    let state_dir = match &state.state_dir {
        None if !root.is_live() => Some(root.locate(SYSTEM_DIR)?),
        named => named.clone(),
    };
    let report = doctor::examine(Options {
        root,
        state: StateDir::for_command(state_dir.as_deref(), state.override_file.as_deref()),
        kubeconfig: arguments.kubeconfig,
        parent_kubeconfig: arguments.parent_kubeconfig,
        parent_cidrs: arguments.parent_cidr,
        name: arguments.name,
        offline: arguments.offline,
    });
    if arguments.json {
        output::print_json(&report)?;
    } else {
        output::print(&report)?;
    }
    Ok(if report.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
