//! `unloop check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::StateArgs;
use super::output::{print, print_json, print_stderr};
use super::serve::{self, DNS_PORT};
use crate::corefile::{Corefile, Diagnostic, Severity};
use crate::server::{self, Origin};
use crate::support::log::OneLine;
use crate::upstream::sources::override_file::Override;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The Corefile, or `stdin` [default: ./Corefile, else the built-in configuration]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    corefile: &'a str,
    template: bool,
    errors: Vec<Finding<'a>>,
    warnings: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    file: Option<&'a str>,
    line: Option<u32>,
    message: &'a str,
    help: Option<&'a str>,
}

pub(super) fn run(arguments: Arguments, state: &StateArgs) -> anyhow::Result<ExitCode> {
    let state = state.for_daemon();
    let origin = match arguments.file.or_else(serve::usual_corefile) {
        Some(path) => serve::origin(path, DNS_PORT)?,
        None => server::builtin(&[], &[], &[])?,
    };
    let (warnings, is_template, mut errors) = match server::check(&origin) {
        Ok(checked) => (checked.warnings, checked.is_template, Vec::new()),
        Err(error) => (Vec::new(), false, vec![error]),
    };
    errors.extend(Override::read(&state).err());

    let (name, ok) = (origin.name(), errors.is_empty());
    if arguments.json {
        print_json(&Report {
            ok,
            corefile: &name,
            template: is_template,
            errors: findings(&errors),
            warnings: findings(&warnings),
        })?;
    } else {
        let warned = warnings.iter().map(|warning| warning.render(Severity::Warning));
        for text in warned.chain(errors.iter().map(|error| error.render(Severity::Error))) {
            print_stderr(text);
        }
        if ok {
            let with = match warnings.len() {
                0 => String::new(),
                1 => ", with 1 warning".to_owned(),
                count => format!(", with {count} warnings"),
            };
            let kind =
                if is_template { " as a template, which runs only with -localip" } else { "" };
            print(format_args!("{}: ok{kind}{with}\n", OneLine(&name)))?;
        }
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn findings(diagnostics: &[Diagnostic]) -> Vec<Finding<'_>> {
    let all = diagnostics.iter().map(|Diagnostic { at, message, help }| Finding {
        file: at.as_ref().map(|at| at.source.name.as_str()),
        line: at.as_ref().map(|at| at.line),
        message,
        help: help.as_deref(),
    });
    all.collect()
}

/// Loads `text` as `check` would load a Corefile at `path`, and returns its warnings.
pub(crate) fn corefile_text(path: &Path, text: &str) -> Result<Vec<Diagnostic>, Diagnostic> {
    let corefile = Corefile::parse(path, text.as_bytes(), DNS_PORT)?;
    let origin = Origin::Fixed { name: path.display().to_string(), corefile };
    server::check(&origin).map(|checked| checked.warnings)
}
