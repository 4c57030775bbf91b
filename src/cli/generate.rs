//! `unloop generate`.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    document: Document,
}

#[derive(Subcommand)]
enum Document {
    /// Print a shell's completion script
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Print the manual page, unloop(1)
    Man {
        /// Instead, write it and a page for each command into this directory
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
}

pub(super) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // clap_complete panics if it cannot write, so render into a buffer first.
    let mut text = Vec::new();
    let mut cli = Cli::command();
    match arguments.document {
        Document::Completions { shell } => {
            clap_complete::generate(shell, &mut cli, "unloop", &mut text);
        }
        Document::Man { dir: None } => {
            Man::new(cli.disable_help_subcommand(true)).render(&mut text)?;
        }
        Document::Man { dir: Some(dir) } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(cli, &dir))
            .with_context(|| format!("cannot write to {}", dir.display()))?,
    }
    match std::io::stdout().write_all(&text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
