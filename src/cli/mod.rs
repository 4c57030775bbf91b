//! The command line: one file per command.

mod cache;
mod check;
mod check_input;
mod cidr;
mod cluster;
mod coredns;
mod doctor;
mod follow_resolved;
mod generate;
mod install;
mod node_cache;
mod output;
mod overrides;
mod query;
mod reserve;
mod restart;
mod serve;
mod status;
mod status_of_cluster;
mod top;
mod uninstall;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::corefile::{Diagnostic, Severity};
use crate::support::log;
use crate::support::state_dir::StateDir;

#[cfg(fuzzing)]
pub(crate) use check::corefile_text as check_corefile_text;

/// A DNS forwarder that runs CoreDNS Corefiles and routes around forwarding loops
#[derive(Parser)]
#[command(
    name = "unloop",
    version,
    after_help = "With no command, unloop runs as CoreDNS does: unloop [-conf FILE] [-dns.port N] ..."
)]
struct Cli {
    #[command(flatten)]
    state: StateArgs,
    #[command(subcommand)]
    command: Command,
}

/// Where unloop keeps what must survive a restart.
#[derive(Args, Clone, Default)]
struct StateArgs {
    /// Holds the override, its last good copy and the control socket [default: /var/lib/unloop for
    /// root, otherwise the XDG state directory]
    #[arg(long, global = true, env = "UNLOOP_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The override file [default: upstreams.conf in the state directory]
    #[arg(long = "override", global = true, env = "UNLOOP_OVERRIDE", value_name = "FILE")]
    override_file: Option<PathBuf>,
}

impl StateArgs {
    fn for_daemon(&self) -> StateDir {
        StateDir::for_daemon(self.state_dir.as_deref(), self.override_file.as_deref())
    }

    fn for_command(&self) -> anyhow::Result<StateDir> {
        StateDir::for_command(self.state_dir.as_deref(), self.override_file.as_deref())
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run the resolver
    Serve(serve::Arguments),
    /// Load a Corefile and the override as `serve` would, without binding or sending
    Check(check::Arguments),
    /// Edit the override file, with or without a running daemon
    Override(overrides::Arguments),
    /// Show the running daemon's upstreams, loops and cache
    Status(status::Arguments),
    /// Resolve a name through the running daemon, and show each step
    Query(query::Arguments),
    /// Watch the busiest clients and names, failures and slow replies
    Top(top::Arguments),
    /// List or flush the running daemon's cached replies
    Cache(cache::Arguments),
    /// Have the running daemon start its binary again, with no gap in DNS
    Restart,
    /// Find the cause of a cluster's DNS trouble, and its fix
    Doctor(doctor::Arguments),
    /// Check address ranges for overlaps, or suggest free ones
    Cidr(cidr::Arguments),
    /// Keep other Services off the cluster DNS address
    Reserve(reserve::Arguments),
    /// Wire unloop into this host
    Install(install::Arguments),
    /// Undo `install`, keeping the override
    Uninstall(uninstall::Arguments),
    /// Keep the installed service's routes in step with systemd-resolved's links
    #[command(hide = true)]
    FollowResolved(follow_resolved::Arguments),
    /// Print shell completions or the manual page
    Generate(generate::Arguments),
}

/// Runs the command that `arguments` name, the first being the program's own name.
///
/// The result is 0 for success, 1 for a failure or a finding, and 2 for a usage error.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Vec::from_iter(arguments);
    let has_no_command = coredns::is_coredns_style(arguments.get(1..).unwrap_or_default());
    let outcome =
        if has_no_command { coredns::run(arguments) } else { dispatch(Cli::parse_from(arguments)) };
    outcome.unwrap_or_else(|error| {
        output::print_stderr(match error.downcast_ref::<Diagnostic>() {
            _ if log::format() == log::Format::Json => {
                log::fatal_json(format_args!("{error:#}")).to_string()
            }
            Some(diagnostic) => diagnostic.render(Severity::Error),
            None => format!("error: {error:#}"),
        });
        ExitCode::FAILURE
    })
}

fn dispatch(Cli { state, command }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(arguments) => serve::run(arguments, &state),
        Command::Check(arguments) => check::run(arguments, &state),
        Command::Override(arguments) => overrides::run(arguments, &state),
        Command::Status(arguments) => status::run(arguments, &state),
        Command::Query(arguments) => query::run(arguments, &state),
        Command::Top(arguments) => top::run(arguments, &state),
        Command::Cache(arguments) => cache::run(arguments, &state),
        Command::Restart => restart::run(&state),
        Command::Doctor(arguments) => doctor::run(arguments, &state),
        Command::Cidr(arguments) => cidr::run(arguments),
        Command::Reserve(arguments) => reserve::run(arguments),
        Command::Install(arguments) => install::run(arguments),
        Command::Uninstall(arguments) => uninstall::run(arguments),
        Command::FollowResolved(arguments) => follow_resolved::run(&arguments),
        Command::Generate(arguments) => generate::run(arguments),
    }
}
