//! `unloop top`.

mod live;
mod pods;
mod report;
mod view;

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use self::pods::Pods;
use self::report::Report;
use super::StateArgs;
use super::output::{print, print_json};
use super::status::no_daemon;
use crate::corefile::parse_duration;
use crate::server::control::{self, Request};
use crate::server::top::Sample;
use crate::support::log::OneLine;
use crate::support::state_dir::StateDir;

const INTERVAL: Duration = Duration::from_secs(1);
/// How many samples the live view adds up, and so how long a report takes by default.
const WINDOW: u32 = 10;
const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);
/// How much longer than it was asked to a report waits for the names of pods.
const PODS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Count for this long, such as 10s or 5m, and print one report
    #[arg(long = "for", value_name = "DURATION", value_parser = period)]
    period: Option<Duration>,
    /// Print one report as JSON, after 10s unless --for says otherwise
    #[arg(long)]
    json: bool,
    /// The cluster whose pods to name [default: as kubectl, or the one on this host]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> Result<ExitCode> {
    let state = state.for_command()?;
    let mut watch = Watch::open(&state)?;
    let mut pods = Pods::follow(arguments.kubeconfig);
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    if has_terminal && arguments.period.is_none() && !arguments.json {
        live::run(&state, watch, pods)?;
        return Ok(ExitCode::SUCCESS);
    }

    let (end, mut sum) =
        (Instant::now() + arguments.period.unwrap_or(INTERVAL * WINDOW), Sample::default());
    loop {
        let left = end.saturating_duration_since(Instant::now());
        std::thread::sleep(left.min(INTERVAL));
        sum.add(watch.sample(&state)?);
        if left <= INTERVAL {
            break;
        }
    }
    drop(watch);
    let report = Report::new(sum, pods.latest(PODS_TIMEOUT));
    if arguments.json { print_json(&report) } else { print(view::as_text(&report)) }?;
    Ok(ExitCode::SUCCESS)
}

/// The daemon counts for as long as this is open.
struct Watch(BufReader<UnixStream>);

impl Watch {
    fn open(state: &StateDir) -> Result<Self> {
        let stream = control::send(state, &Request::Top, DAEMON_TIMEOUT)?;
        let mut watch = Self(BufReader::new(stream.with_context(|| no_daemon(state))?));
        watch.read().map(|_| watch)
    }

    /// What has been counted since the last call. After a restart, the successor counts.
    fn sample(&mut self, state: &StateDir) -> Result<Sample> {
        let asked = self.0.get_mut().write_all(b"\n");
        asked.map_err(Into::into).and_then(|()| self.read()).or_else(|_| {
            *self = Self::open(state)?;
            Ok(Sample::default())
        })
    }

    fn read(&mut self) -> Result<Sample> {
        let mut line = String::new();
        self.0.read_line(&mut line).context("the daemon does not answer")?;
        let reply: Result<Sample, String> = serde_json::from_str(&line)
            .map_err(|_| anyhow!("the daemon has exited, or is too old to count"))?;
        reply.map_err(|why| anyhow!("{}", OneLine(why)))
    }
}

fn period(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .filter(|period| !period.is_zero())
        .ok_or("write a number above 0 and a unit, as in 500ms, 10s or 5m")
}
