//! `unloop install`, and the report that it shares with `uninstall`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;
use serde_json::json;

use super::check;
use crate::ops::install::{self, Destination, InstallTarget, Options, Plan, paths};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub(super) struct Common {
    /// The kind of host
    pub target: InstallTarget,
    /// Only write files, under this directory; start and stop nothing
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Show what would change, as a diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(Arguments { common, options }: Arguments) -> anyhow::Result<ExitCode> {
    common.plan_and_apply(|dest| {
        let plan = install::plan(dest, common.target, options)?;
        if let Some(text) = &plan.corefile {
            // Ignore the check's warnings: this machine does not have the listen address yet.
            check::corefile_text(Path::new(paths::COREFILE), text).map_err(|error| {
                anyhow!("the Corefile would not load, so nothing was written: {}", error.message)
            })?;
        }
        Ok(plan)
    })
}

impl Common {
    pub fn plan_and_apply(
        &self,
        make_plan: impl FnOnce(Destination) -> anyhow::Result<Plan>,
    ) -> anyhow::Result<ExitCode> {
        let dest = Destination::new(self.root.as_deref())?;
        let _lock = if self.dry_run { None } else { Some(dest.lock()?) };
        let mut plan = make_plan(dest)?;
        if !self.dry_run {
            plan.apply()?;
        }
        // The plan has been applied, so a failure to print must not fail the command.
        let out = &mut io::stdout().lock();
        let _ = if self.json { self.write_json(out, &plan) } else { self.write_text(out, &plan) };
        Ok(ExitCode::SUCCESS)
    }

    fn write_json(&self, out: &mut impl Write, plan: &Plan) -> io::Result<()> {
        let changes = plan.changes().map(|change| {
            let path = change.path.to_string_lossy();
            json!({"path": path, "action": change.action(), "diff": change.diff()})
        });
        let report = json!({
            "target": self.target,
            "dry_run": self.dry_run,
            "changes": changes.collect::<Vec<_>>(),
            "commands": plan.commands().collect::<Vec<_>>(),
            "notes": plan.notes,
            "warnings": plan.warnings,
            "left_to_do": plan.left_to_do,
        });
        writeln!(out, "{report:#}")
    }

    fn write_text(&self, out: &mut impl Write, plan: &Plan) -> io::Result<()> {
        for change in plan.changes() {
            if self.dry_run {
                write!(out, "{}", change.diff())?;
            } else {
                writeln!(out, "{}d {}", change.action(), change.path.display())?;
            }
        }
        if plan.changes().next().is_none() {
            writeln!(out, "No file needs to change.")?;
        }
        for command in plan.commands() {
            writeln!(out, "{} {command}", if self.dry_run { "would run" } else { "ran" })?;
        }
        let heading = if self.dry_run { "Dry run: nothing was changed. Afterwards:\n" } else { "" };
        writeln!(out, "\n{heading}{}", plan.notes.join("\n"))?;
        for warning in &plan.warnings {
            writeln!(out, "warning: {warning}")?;
        }
        if !plan.left_to_do.is_empty() {
            writeln!(out, "\nLeft to do:")?;
        }
        (1..).zip(&plan.left_to_do).try_for_each(|(n, step)| writeln!(out, "  {n}. {step}"))
    }
}
