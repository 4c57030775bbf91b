//! `unloop override`. It edits the file, and has a running daemon read it.

mod in_cluster;
mod trial;
mod undo;

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde::Serialize;

use super::cluster::ClusterArgs;
use super::{StateArgs, output};
use crate::corefile::{Diagnostic, Severity};
use crate::server::control::{self, Request};
use crate::server::status::Status;
use crate::support::log::OneLine;
use crate::support::state_dir::StateDir;
use crate::upstream::sources::address::Target;
use crate::upstream::sources::override_file::{Change, Override, Subject};
use crate::upstream::warnings_about_file;

/// A large override takes a while to load.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon that could not be told notices the change by itself within this time.
const NOTICE_TIME: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(super) struct Arguments {
    /// Print the override, as it then stands, as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Replace the upstreams for all names, for one zone or of last resort, or fix a name's addresses
    Set {
        #[command(flatten)]
        subject: SubjectArgs,
        /// IP, IP:port, [IPv6]:port, a dns://, tls://, https://, quic:// or k8s:// address, or the
        /// path of a resolv.conf, in the order to try them. With --host, IP addresses
        #[arg(required = true, value_name = "UPSTREAM")]
        values: Vec<String>,
        /// Do not send the upstreams a query to see whether they work
        #[arg(long)]
        no_check: bool,
    },
    /// Remove what `set` with the same option would replace
    Unset {
        #[command(flatten)]
        subject: SubjectArgs,
    },
    /// Print the override that is in force
    Show,
}

#[derive(Args)]
#[group(multiple = false)]
struct SubjectArgs {
    /// Only this zone, or the reverse zones of this CIDR
    #[arg(long)]
    zone: Option<String>,
    /// The upstreams used when every other one loops or is down
    #[arg(long)]
    fallback: bool,
    /// A name to answer with fixed addresses
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

impl SubjectArgs {
    fn parse(&self) -> Result<Subject, Diagnostic> {
        match &self.host {
            Some(name) => Subject::host(name),
            None if self.fallback => Ok(Subject::Fallback),
            None => Subject::zone(self.zone.as_deref().unwrap_or(".")),
        }
    }
}

impl Action {
    /// What `set` was given, which may also be separated by commas.
    fn values(&self) -> Vec<&str> {
        let Self::Set { values, .. } = self else { return Vec::new() };
        values
            .iter()
            .flat_map(|list| list.trim_end_matches(',').split(','))
            .map(str::trim)
            .collect()
    }

    fn change(&self) -> Result<Option<Change>, Diagnostic> {
        match self {
            Self::Set { subject, .. } => Change::set(subject.parse()?, &self.values()).map(Some),
            Self::Unset { subject } => Ok(Some(Change::unset(subject.parse()?))),
            Self::Show => Ok(None),
        }
    }
}

pub(super) fn run(arguments: Arguments, flags: &StateArgs) -> anyhow::Result<ExitCode> {
    let change = match arguments.action.change() {
        Ok(change) => change,
        Err(mistake) => {
            output::print_stderr(mistake.render(Severity::Error));
            return Ok(ExitCode::from(2));
        }
    };
    if let Some(api) = arguments.cluster.api()? {
        return in_cluster::run(&api, &arguments, change);
    }
    let state = flags.for_command()?;
    let file = state.override_file().display();
    let mut heading = file.to_string();
    let (mut before, mut daemon) = (Override::default(), None);
    if let Some(change) = change {
        before =
            Override::read(&state).ok().or_else(|| Override::last_good(&state)).unwrap_or_default();
        heading = match change.apply(&state) {
            Ok(true) => format!("Updated {file}"),
            Ok(false) => format!("Nothing to change in {file}"),
            Err(error) => {
                output::print_stderr(error.downcast::<Diagnostic>()?.render(Severity::Error));
                anyhow::bail!("{file} was left as it is, because it would not load");
            }
        };
        daemon = tell_daemon(&state);
    }
    let (in_force, error) = match Override::read_with_warnings(&state) {
        Ok((parsed, warnings)) => {
            warnings.iter().for_each(warn);
            (parsed, None)
        }
        Err(error) => {
            output::print_stderr(error.render(Severity::Error));
            let copy = Override::last_good(&state);
            heading = match copy {
                Some(_) => format!("{file} is broken, so its last good copy is in force"),
                None => format!("{file} is broken and has no good copy, so nothing is overridden"),
            };
            (copy.unwrap_or_default(), Some(error))
        }
    };
    warn_of_files(&in_force);
    Report::new(file.to_string(), &in_force, error.as_ref()).print(&heading, arguments.json)?;
    if !matches!(arguments.action, Action::Set { .. })
        && let Ok(Some(Status { cluster_override: Some(cluster), .. })) =
            control::ask_status(&state)
        && cluster.digest != Override::default().digest()
    {
        warn("that is this node's own file. The cluster has an override too: add --cluster for it");
    }
    if let Action::Set { subject, no_check: false, .. } = &arguments.action {
        let subject = subject.parse()?;
        let problems = trial::problems(&state, &subject, &in_force, daemon)?;
        let place =
            undo::paths([("--state-dir", &flags.state_dir), ("--override", &flags.override_file)]);
        warn_of_problems(&problems, undo::command(&place, &subject, &before, &in_force));
    }
    Ok(if error.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn warn_of_problems(problems: &[String], undo: Option<String>) {
    problems.iter().for_each(warn);
    if let Some(undo) = undo.filter(|_| !problems.is_empty()) {
        output::print_stderr(format!("The change is saved. To undo it: {}", OneLine(undo)));
    }
}

fn warn(message: impl std::fmt::Display) {
    output::print_stderr(Diagnostic::unplaced(message.to_string()).render(Severity::Warning));
}

/// Returns once a running daemon has the file in force, with that daemon's status.
fn tell_daemon(state: &StateDir) -> Option<Status> {
    let status = match control::ask::<Status>(state, &Request::ReadOverride, DAEMON_TIMEOUT) {
        Ok(status) => status?,
        // It hung up, as it is stopping or is older than this command.
        Err(error) if error.is::<serde_json::Error>() => {
            std::thread::sleep(NOTICE_TIME);
            control::ask_status(state).ok()??
        }
        Err(error) => {
            warn(format!("the change may not be in force yet: {error:#}"));
            return None;
        }
    };
    // The paths cannot tell, as the daemon may be in a container. The first release has no digest.
    let is_ours = |digest: &str| Override::read(state).is_ok_and(|it| it.digest() == digest);
    let is_same_path = std::path::Path::new(&status.override_file) == state.override_file()
        && !state.is_daemon_in_pod();
    let digest =
        status.cluster_override.as_ref().map_or(&status.override_digest, |it| &it.own_digest);
    match &status.override_error {
        Some(error) => warn(format!("the daemon has refused its override file: {error}")),
        None if is_same_path || status.override_digest.is_empty() => return Some(status),
        None if is_ours(digest) => return Some(status),
        None => {
            let place = if state.is_daemon_in_pod() { " in its pod" } else { "" };
            let file = &status.override_file;
            warn(format!("the change is not in force: the daemon reads {file}{place}"))
        }
    }
    None
}

fn warn_of_files(parsed: &Override) {
    for (target, _) in parsed.zones.values().flatten().chain(&parsed.fallback) {
        let file = match target {
            Target::ResolvConf(path) => Some(path),
            Target::Service(service) => service.kubeconfig.as_ref(),
            Target::Server(_) | Target::Host { .. } => None,
        };
        if let Target::ResolvConf(path) = target {
            warnings_about_file(path).iter().for_each(warn);
        }
        if let Some(file) = file.filter(|file| !file.exists()).map(|file| file.display()) {
            warn(format!("{file} does not exist, and gives no upstream until it does"));
        }
    }
}

/// The fields of `--json`.
#[derive(Serialize)]
struct Report {
    file: String,
    upstreams: Vec<UpstreamRow>,
    hosts: Vec<HostRow>,
    /// Why the file was refused, in which case the rows are those of its last good copy.
    error: Option<String>,
}

#[derive(Serialize)]
struct UpstreamRow {
    zone: String,
    address: String,
    line: u32,
    fallback: bool,
}

#[derive(Serialize)]
struct HostRow {
    name: String,
    addresses: Vec<IpAddr>,
}

impl Report {
    fn new(file: String, parsed: &Override, error: Option<&Diagnostic>) -> Self {
        let zones = parsed.zones.iter().map(|(zone, list)| (zone.to_string(), list, false));
        let lists = zones.chain([(".".to_owned(), &parsed.fallback, true)]);
        let upstreams = lists.flat_map(|(zone, list, fallback)| {
            list.iter().map(move |(target, line)| UpstreamRow {
                zone: zone.clone(),
                address: target.to_string(),
                line: *line,
                fallback,
            })
        });
        let hosts = parsed.hosts.iter();
        Self {
            file,
            upstreams: upstreams.collect(),
            hosts: hosts
                .map(|(name, addresses)| HostRow {
                    name: name.to_string(),
                    addresses: addresses.clone(),
                })
                .collect(),
            error: error.map(Diagnostic::to_string),
        }
    }

    fn print(&self, heading: &str, as_json: bool) -> anyhow::Result<()> {
        if as_json { output::print_json(self) } else { output::print(self.text(heading)) }
    }

    /// The report in the override file's syntax, so that it can be saved as another host's.
    fn text(&self, heading: &str) -> String {
        let mut lines = vec![format!("# {heading}")];
        lines.extend(self.upstreams.iter().map(|row| match row.zone.as_str() {
            _ if row.fallback => format!("fallback {}", row.address),
            "." => format!("nameserver {}", row.address),
            zone => format!("forward {zone} {}", row.address),
        }));
        for host in &self.hosts {
            lines.extend(host.addresses.iter().map(|ip| format!("host {ip} {}", host.name)));
        }
        if lines.len() == 1 {
            lines.push("# No override is set.".into());
        }
        lines.iter().map(|line| format!("{}\n", OneLine(line))).collect()
    }
}
