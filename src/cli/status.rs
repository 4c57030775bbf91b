//! `unloop status`.

use std::fmt::{self, Display};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::Context;

use super::cluster::ClusterArgs;
use super::output::{print, print_json};
use super::{StateArgs, status_of_cluster};
use crate::server::control::ask_status;
use crate::server::status::{
    CacheFigures, KernelCacheFigures, LoopEvidence, State, Status, UpstreamRow,
};
use crate::support::log::OneLine;
use crate::support::state_dir::StateDir;
use crate::upstream::sources::override_file::CLUSTER_SOURCE;

pub(super) const HEADING: Style = Style::new().bold();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
const COLUMNS: [&str; 5] = ["ZONE", "UPSTREAM", "STATE", "RTT", "SOURCE"];
const STATE_COLUMN: usize = 2;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> anyhow::Result<ExitCode> {
    if let Some(api) = arguments.cluster.api()? {
        return status_of_cluster::run(&api, arguments.json);
    }
    let state = state.for_command()?;
    let status = ask_status(&state)?.with_context(|| no_daemon(&state))?;
    if arguments.json { print_json(&status) } else { print(Page(&status)) }?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn no_daemon(state: &StateDir) -> String {
    format!(
        "no daemon is running with the state directory {}: start one with `unloop serve`, or \
         name its directory with --state-dir",
        state.path().display()
    )
}

struct Page<'a>(&'a Status);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.0;
        let (version, up) = (OneLine(&status.version), Age(status.uptime_seconds));
        let listeners = OneLine(status.listeners.join(" "));
        writeln!(f, "unloop {version}, pid {}, up {up}, on {listeners}", status.pid)?;
        writeln!(f, "corefile  {}", OneLine(&status.corefile))?;
        writeln!(f, "override  {}", OneLine(&status.override_file))?;
        if let Some(cluster) = &status.cluster_override {
            writeln!(f, "cluster   {CLUSTER_SOURCE}: {}", OneLine(&cluster.digest))?;
        }
        cache(f, status.cache)?;
        if let Some(KernelCacheFigures { interfaces, entries, hits }) = &status.kernel_cache {
            let on = match interfaces.len() {
                0 => "no interface".to_owned(),
                1..=8 => interfaces.join(" "),
                count => format!("{count} interfaces"),
            };
            writeln!(f, "kernel    {entries} entries, {hits} hits, on {}", OneLine(on))?;
        }
        table(f, &status.upstreams)?;
        for row in &status.upstreams {
            if let Some(evidence) = &row.evidence {
                explain(f, row, evidence)?;
            }
        }
        let for_override = match status.override_lost {
            true => "no override is in force, and /ready fails, as the file has no good copy",
            false => "the last good override is in force",
        };
        let for_corefile = "the last good Corefile is in force";
        for (effect, error) in
            [(for_corefile, &status.load_error), (for_override, &status.override_error)]
        {
            if let Some(error) = error.as_ref().map(OneLine) {
                writeln!(f, "\n{BAD}error{BAD:#}: {effect}: {error}")?;
            }
        }
        for warning in &status.warnings {
            writeln!(f, "\n{WARNING}warning{WARNING:#}: {}", OneLine(warning))?;
        }
        Ok(())
    }
}

fn cache(f: &mut fmt::Formatter<'_>, figures: CacheFigures) -> fmt::Result {
    let CacheFigures { entries, capacity, hits, misses, served_stale } = figures;
    if capacity == 0 {
        return writeln!(f, "cache     none");
    }
    writeln!(
        f,
        "cache     {entries} of {capacity} entries, {hits} hits, {misses} misses, {served_stale} served stale"
    )
}

fn table(f: &mut fmt::Formatter<'_>, upstreams: &[UpstreamRow]) -> fmt::Result {
    if upstreams.is_empty() {
        return writeln!(f, "\nThere are no upstreams.");
    }
    write_table(f, COLUMNS, &Vec::from_iter(upstreams.iter().map(cells)))
}

/// Each row's style is that of its third cell.
pub(super) fn write_table(
    f: &mut fmt::Formatter<'_>,
    columns: [&str; 5],
    rows: &[([String; 5], Style)],
) -> fmt::Result {
    let width = |column: usize| {
        rows.iter()
            .map(|(cells, _)| cells[column].chars().count())
            .fold(columns[column].len(), usize::max)
    };
    let widths = [width(0), width(1), width(2), width(3), 0];
    let mut line = |cells: [&str; 5], style: &dyn Fn(usize) -> Style| {
        for (column, (cell, width)) in cells.into_iter().zip(widths).enumerate() {
            let (style, gap) = (style(column), if column == 0 { "\n" } else { "  " });
            write!(f, "{gap}{style}{cell:width$}{style:#}")?;
        }
        Ok(())
    };
    line(columns, &|_| HEADING)?;
    for (cells, colour) in rows {
        let style = |column| if column == STATE_COLUMN { *colour } else { Style::new() };
        line(cells.each_ref().map(String::as_str), &style)?;
    }
    writeln!(f)
}

fn cells(row: &UpstreamRow) -> ([String; 5], Style) {
    let (state, colour) = match row.state {
        State::Healthy if row.failing_with.is_some() => ("failing", WARNING),
        State::Healthy if row.round_trip_ms.is_none() => ("unproven", Style::new()),
        State::Healthy => ("healthy", GOOD),
        State::Down => ("down", WARNING),
        State::Looping => ("looping", BAD),
    };
    let only_type = row.evidence.as_ref().and_then(|evidence| evidence.only_type.as_ref());
    let round_trip = row.round_trip_ms.filter(|_| row.state == State::Healthy);
    let cells = [
        only_type.map_or_else(|| row.zone.clone(), |only| format!("{} ({only} only)", row.zone)),
        format!("{}{}", row.address, if row.fallback { " (fallback)" } else { "" }),
        state.to_owned(),
        round_trip.map_or_else(|| "-".to_owned(), |milliseconds| format!("{milliseconds:.1} ms")),
        row.source.clone(),
    ];
    (cells.map(|cell| OneLine(cell).to_string()), colour)
}

fn explain(f: &mut fmt::Formatter<'_>, row: &UpstreamRow, evidence: &LoopEvidence) -> fmt::Result {
    let LoopEvidence { returned_from, protocol, explanation, fix, .. } = evidence;
    let (address, zone, age) =
        (OneLine(&row.address), OneLine(&row.zone), Age(evidence.age_seconds));
    writeln!(f, "\n{BAD}loop{BAD:#}: {address} sends zone \"{zone}\" back")?;
    writeln!(
        f,
        "  proof  a {} probe returned from {}, {age} ago",
        OneLine(protocol),
        OneLine(returned_from)
    )?;
    writeln!(f, "  cause  {}", OneLine(explanation))?;
    writeln!(f, "  fix    {}", OneLine(fix))
}

/// A number of seconds, in its two largest units.
struct Age(u64);

impl Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 / 86_400, self.0 / 3600 % 24, self.0 / 60 % 60, self.0 % 60) {
            (0, 0, 0, seconds) => write!(f, "{seconds}s"),
            (0, 0, minutes, seconds) => write!(f, "{minutes}m{seconds}s"),
            (0, hours, minutes, _) => write!(f, "{hours}h{minutes}m"),
            (days, hours, ..) => write!(f, "{days}d{hours}h"),
        }
    }
}
