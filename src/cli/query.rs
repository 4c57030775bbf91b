//! `unloop query`.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use anstyle::Style;
use anyhow::{Context, Result};

use super::StateArgs;
use super::output::{print, print_json};
use super::status::{BAD, GOOD, HEADING, WARNING, no_daemon};
use crate::dns::record_text::RecordText;
use crate::dns::wire::{Name, RecordType};
use crate::server::control::{self, Request};
use crate::server::query::{ErrorText, Question, Report};
use crate::support::log::OneLine;
use crate::support::state_dir::StateDir;
use crate::trace::{CacheResult, Candidate, Event};

/// Longer than any usual `read_timeout` keeps a query waiting.
const TIMEOUT: Duration = Duration::from_secs(120);
const WIDTH: usize = 80;
/// The columns before a step's text.
const STEP_INDENT: usize = 24;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The full name, as no search domain is added. An address stands for its reverse name
    #[arg(value_name = "NAME", value_parser = subject)]
    subject: (Name, RecordType),
    /// The record type [default: A, or PTR for an address]
    #[arg(value_name = "TYPE")]
    qtype: Option<RecordType>,
    /// Resolve as for a client at this address [default: this host]
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// Neither read the cache nor store the answer
    #[arg(long)]
    no_cache: bool,
    /// Resolve as for a client that uses TCP
    #[arg(long)]
    tcp: bool,
    /// The listener's port, if the daemon has several
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The name to ask for, and its type unless another is given.
fn subject(text: &str) -> Result<(Name, RecordType)> {
    match text.parse::<IpAddr>().ok().and_then(|ip| Name::reverse_zones(ip.into()).pop()) {
        Some(reverse) => Ok((reverse, RecordType::PTR)),
        None => Ok((text.parse()?, RecordType::A)),
    }
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> Result<ExitCode> {
    let Arguments { subject: (name, usual_type), qtype, client, no_cache, tcp, port, json } =
        arguments;
    let qtype = qtype.unwrap_or(usual_type);
    let question = Question { name: name.to_string(), qtype: qtype.0, client, port, tcp, no_cache };

    let state = state.for_command()?;
    let mut report = ask(&state, question.clone())?;
    if report.truncated && !tcp {
        // As a client would. The steps remain those of the first query, which met the cache as it was.
        let whole = ask(&state, Question { tcp: true, ..question })?;
        (report.rcode, report.answers) = (whole.rcode, whole.answers);
        (report.authorities, report.extended_errors) = (whole.authorities, whole.extended_errors);
    }
    if json { print_json(&report) } else { print(Page { report: &report, no_cache }) }?;
    Ok(ExitCode::SUCCESS)
}

fn ask(state: &StateDir, question: Question) -> Result<Report> {
    let reply: Result<Report, String> = control::ask(state, &Request::Query(question), TIMEOUT)?
        .with_context(|| no_daemon(state))?;
    reply.map_err(|why| anyhow::anyhow!("{}", OneLine(why)))
}

struct Page<'a> {
    report: &'a Report,
    no_cache: bool,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { name, qtype, client, protocol, listener, steps, .. } = self.report;
        let without = if self.no_cache { ", without the cache" } else { "" };
        let heading =
            format!("{name} {qtype} from {client} over {protocol} to {listener}{without}");
        wrapped(f, &heading, 0, 2)?;
        writeln!(f)?;
        for step in steps {
            let (label, lines) = describe(&step.event);
            write!(
                f,
                "{:>7.1} ms  {HEADING}{:12}{HEADING:#}",
                step.at_ms,
                OneLine(label).to_string()
            )?;
            for (number, line) in lines.iter().enumerate() {
                write!(f, "{:1$}", "", if number == 0 { 0 } else { STEP_INDENT })?;
                wrapped(f, line, STEP_INDENT, STEP_INDENT + 2)?;
            }
        }
        if !steps.is_empty() {
            writeln!(f)?;
        }
        outcome(f, self.report)
    }
}

/// Who acted, and the lines that say how.
fn describe(event: &Event) -> (&str, Vec<String>) {
    let (label, line) = match event {
        Event::Block { zone, source, view } => {
            let view = view.as_ref().map(|view| format!(", view {view}")).unwrap_or_default();
            ("block", format!("{zone}{view} ({source})"))
        }
        Event::Directive { directive, source, action } => {
            (&**directive, format!("{action}{}", in_brackets(source)))
        }
        Event::Cache { result, detail } => {
            let word = match result {
                CacheResult::Hit => "hit",
                CacheResult::Miss => "miss",
                CacheResult::Stale => "stale",
            };
            ("cache", detail.as_ref().map_or(word.to_owned(), |it| format!("{word}, {it}")))
        }
        Event::Route { zone, upstreams } => {
            let first = format!("zone {zone} goes to");
            return (
                "forward",
                match &upstreams[..] {
                    [] => vec![format!("{first} no upstream")],
                    [only] => vec![format!("{first} {}", candidate(only))],
                    _ => {
                        let lines = upstreams.iter().map(|it| format!("  {}", candidate(it)));
                        [first].into_iter().chain(lines).collect()
                    }
                },
            );
        }
        Event::Joined => ("forward", "joined the same question, already on its way".to_owned()),
        Event::Attempt { upstream, protocol, outcome, took_ms } => {
            ("attempt", format!("{upstream} {protocol}: {outcome} after {took_ms:.1} ms"))
        }
    };
    (label, vec![line])
}

fn candidate(Candidate { address, source, fallback, problem }: &Candidate) -> String {
    let remarks = fallback.then_some("fallback").into_iter().chain(problem.as_deref());
    remarks.fold(format!("{address} ({source})"), |text, remark| format!("{text}, {remark}"))
}

fn outcome(f: &mut fmt::Formatter<'_>, report: &Report) -> fmt::Result {
    let (rcode, style): (_, Style) = match report.rcode.as_deref() {
        Some("NOERROR") => ("NOERROR", GOOD),
        Some("NXDOMAIN") => ("NXDOMAIN", WARNING),
        other => (other.unwrap_or("No reply"), BAD),
    };
    let mut text = format!(" after {:.1} ms", report.took_ms);
    if rcode == "NOERROR" && report.answers.is_empty() {
        text += &format!(", with no {} record", report.qtype);
    }
    text += match (report.cache, &report.upstream) {
        (CacheResult::Hit, _) => ", cached",
        (CacheResult::Stale, _) => ", stale",
        (CacheResult::Miss, Some(_)) => ",",
        (CacheResult::Miss, None) => "",
    };
    if let Some(upstream) = &report.upstream {
        text += &format!(" from {upstream}{}", in_brackets(&report.source));
    }
    write!(f, "{style}{}{style:#}", OneLine(rcode))?;
    wrapped(f, &text, rcode.len(), 2)?;

    for ErrorText { code, name, text } in &report.extended_errors {
        let colon = if text.is_empty() { "" } else { ": " };
        wrapped(f, &format!("  extended error {code}{}{colon}{text}", in_brackets(name)), 0, 4)?;
    }
    if report.truncated {
        writeln!(f, "  the reply was truncated, so these records were asked for again over TCP")?;
    }
    let records = if report.answers.is_empty() { &report.authorities } else { &report.answers };
    for RecordText { name, rtype, ttl, data } in records {
        wrapped(f, &format!("  {name} {ttl} {rtype} {data}"), 0, 4)?;
    }
    Ok(())
}

fn in_brackets(text: &Option<String>) -> String {
    text.as_ref().map(|text| format!(" ({text})")).unwrap_or_default()
}

/// Ends a line that has reached `column`, and goes on at `indent` where a word does not fit. A word
/// is never split, so that it can be copied.
fn wrapped(
    f: &mut fmt::Formatter<'_>,
    text: &str,
    mut column: usize,
    indent: usize,
) -> fmt::Result {
    let mut has_begun = false;
    for (number, word) in OneLine(text).to_string().split(' ').enumerate() {
        let length = word.chars().count();
        if has_begun && column + 1 + length > WIDTH {
            write!(f, "\n{:indent$}", "")?;
            column = indent;
        } else if number > 0 {
            f.write_str(" ")?;
            column += 1;
        }
        f.write_str(word)?;
        (column, has_begun) = (column + length, has_begun || length > 0);
    }
    writeln!(f)
}
