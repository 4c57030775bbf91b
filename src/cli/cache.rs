//! `unloop cache`.

use std::io::{BufRead, BufReader};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use serde::Serialize;

use super::StateArgs;
use super::output::{print, print_json};
use super::status::no_daemon;
use crate::dns::wire::Name;
use crate::server::RESTART_TIMEOUT;
use crate::server::caches::listing::Row;
use crate::server::caches::{self, FlushError, Flushed, Selection};
use crate::server::control::{self, Request};
use crate::support::log::OneLine;
use crate::support::state_dir::StateDir;

/// A flush waits for the disk, and a search of a large cache may find nothing for a while.
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A longer name moves the rest of its own line, so that the others fit in 80 columns.
const MAX_NAME_WIDTH: usize = 28;

#[derive(Args)]
pub(super) struct Arguments {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the cached replies, with the upstream that gave each
    List(SelectionArgs),
    /// Drop cached replies, from the saved cache too
    Flush(SelectionArgs),
}

#[derive(Args)]
#[group(multiple = false)]
struct SelectionArgs {
    /// Only this name, of any type [default: every name]
    name: Option<Name>,
    /// Only this name and those under it
    #[arg(long)]
    zone: Option<Name>,
}

impl From<SelectionArgs> for Selection {
    fn from(SelectionArgs { name, zone }: SelectionArgs) -> Self {
        name.map_or_else(|| Self::Zone(zone.unwrap_or_else(Name::root)), Self::Name)
    }
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> Result<ExitCode> {
    let state = state.for_command()?;
    match arguments.action {
        Action::List(selection) => {
            let entries = list(&state, selection.into())?;
            if arguments.json { print_json(&Listing { entries }) } else { print(table(&entries)) }
        }
        Action::Flush(selection) => {
            let report = flush(&state, selection.into())?;
            if arguments.json { print_json(&report) } else { print(report.text()) }
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
struct Listing {
    entries: Vec<Row>,
}

fn list(state: &StateDir, selection: Selection) -> Result<Vec<Row>> {
    let stream = control::send(state, &Request::CacheList(selection), TIMEOUT)?;
    let mut rows = Vec::new();
    for line in BufReader::new(stream.with_context(|| no_daemon(state))?).lines() {
        let line = line.context("the daemon does not answer")?;
        match serde_json::from_str(&line).context("the daemon's reply cannot be read")? {
            Some(row) => rows.push(row),
            None => {
                rows.sort_unstable_by(|a: &Row, b| {
                    (&a.name, &a.qtype, &a.view).cmp(&(&b.name, &b.qtype, &b.view))
                });
                return Ok(rows);
            }
        }
    }
    bail!("the daemon hung up: it has stopped, or is older than this command")
}

fn table(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No cached entry matches.\n".to_owned();
    }
    let names = rows.iter().map(|row| row.name.len().min(MAX_NAME_WIDTH)).fold(4, usize::max);
    let upstreams = rows.iter().flat_map(|row| &row.upstream).map(String::len).fold(8, usize::max);
    let views = rows.iter().flat_map(|row| &row.view).map(|view| view.len().max(4)).max();
    let line = |[name, qtype, view, ttl, upstream, answer]: [&str; 6]| {
        let view = views.map(|width| format!(" {view:width$} ")).unwrap_or_default();
        let line =
            format!("{name:names$}  {qtype:5} {view}{ttl:>5}  {upstream:upstreams$}  {answer}");
        format!("{}\n", OneLine(line))
    };
    let mut text = line(["NAME", "TYPE", "VIEW", "TTL", "UPSTREAM", "ANSWER"]);
    for row in rows {
        let ttl = if row.stale { "stale".to_owned() } else { row.ttl.to_string() };
        let upstream = row.upstream.as_deref().unwrap_or("-");
        let view = row.view.as_deref().unwrap_or("-");
        text += &line([&row.name, &row.qtype, view, &ttl, upstream, &summary(row)]);
    }
    text
}

fn summary(row: &Row) -> String {
    match (row.addresses.as_slice(), row.records) {
        _ if row.rcode != "NOERROR" => row.rcode.clone(),
        ([only], _) => only.to_string(),
        ([first, others @ ..], _) => format!("{first} +{}", others.len()),
        ([], 0) => "no data".to_owned(),
        ([], 1) => "1 record".to_owned(),
        ([], count) => format!("{count} records"),
    }
}

#[derive(Serialize)]
struct FlushReport {
    /// `None` if no daemon is running, and the whole saved cache was removed.
    flushed: Option<usize>,
}

impl FlushReport {
    fn text(&self) -> String {
        match self.flushed {
            None => "No daemon is running. Removed the whole saved cache.\n".to_owned(),
            Some(0) => {
                "No cached entry matches. `--zone ZONE` takes all the names under one.\n".to_owned()
            }
            Some(1) => "Flushed 1 entry.\n".to_owned(),
            Some(count) => format!("Flushed {count} entries.\n"),
        }
    }
}

fn flush(state: &StateDir, selection: Selection) -> Result<FlushReport> {
    let (request, began) = (Request::CacheFlush(selection), Instant::now());
    loop {
        match control::ask::<Flushed>(state, &request, TIMEOUT)? {
            Some(Ok(count)) => return Ok(FlushReport { flushed: Some(count) }),
            Some(Err(FlushError::HandingOver)) if began.elapsed() < RESTART_TIMEOUT => {
                std::thread::sleep(RETRY_PAUSE);
            }
            Some(Err(FlushError::HandingOver)) => bail!("the daemon is restarting: try again"),
            Some(Err(FlushError::File(error))) => {
                bail!("the cache is flushed, but its saved copy is not: {}", OneLine(error))
            }
            None if caches::remove_file(state)? => return Ok(FlushReport { flushed: None }),
            None => bail!(no_daemon(state)),
        }
    }
}
