//! The programs that are measured, and how each is started.

pub mod bare;
mod configs;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

pub use configs::Setup;

use crate::common::server::{Sandbox, Server};
use crate::common::table::progress;
use crate::options::Options;
use crate::{Bench, queries};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    Bare,
    Unloop,
    Dnsdist,
    Unbound,
    Coredns,
}

impl Program {
    pub const ALL: [Self; 5] =
        [Self::Bare, Self::Unloop, Self::Dnsdist, Self::Unbound, Self::Coredns];
    pub const FORWARDERS: [Self; 4] = [Self::Unloop, Self::Dnsdist, Self::Unbound, Self::Coredns];
    pub const PEERS: [Self; 3] = [Self::Dnsdist, Self::Unbound, Self::Coredns];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare responder",
            Self::Unloop => "unloop",
            Self::Dnsdist => "dnsdist",
            Self::Unbound => "Unbound",
            Self::Coredns => "CoreDNS",
        }
    }

    fn version(self, path: &Path) -> Option<String> {
        let flag = match self {
            Self::Bare => return None,
            Self::Unloop | Self::Dnsdist | Self::Coredns => "--version",
            Self::Unbound => "-V",
        };
        let output = Command::new(path).arg(flag).output().ok()?.stdout;
        let output = String::from_utf8_lossy(&output);
        let mut words = output.split([' ', '-', '\n']);
        words.find(|word| word.starts_with(|first: char| first.is_ascii_digit())).map(Into::into)
    }
}

/// The programs that were chosen and are installed.
pub struct Programs(Vec<(Program, PathBuf)>);

impl Programs {
    pub fn find(options: &Options) -> Result<Self> {
        let mut found = Vec::new();
        for program in Program::ALL {
            let path = match program {
                Program::Bare => Some(env::current_exe()?),
                Program::Unloop => Some(options.common.unloop.clone()),
                peer => on_path(&peer.name().to_lowercase()),
            };
            if options.servers.is_empty() {
                found.extend(path.map(|path| (program, path)));
            } else if options.servers.contains(&program) {
                let missing = || format!("{} is not on the PATH", program.name());
                found.push((program, path.with_context(missing)?));
            }
        }
        Ok(Self(found))
    }

    pub fn has(&self, program: Program) -> bool {
        self.path(program).is_ok()
    }

    pub fn versions(&self) -> Vec<String> {
        let describe = |(program, path): &(Program, PathBuf)| match program.version(path) {
            Some(version) => format!("{} {version}", program.name()),
            None => program.name().to_owned(),
        };
        self.0.iter().map(describe).collect()
    }

    pub fn path(&self, wanted: Program) -> Result<&Path> {
        let found = self.0.iter().find(|(program, _)| *program == wanted);
        Ok(&found.with_context(|| format!("{} is not among the servers", wanted.name()))?.1)
    }
}

/// Daemons are often in `sbin`, which only root has on the PATH.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = directories.map(|directory| directory.join(program)).find(|file| file.is_file());
    std::path::absolute(found?).ok()
}

/// A program, or another build of unloop, with its name in the tables.
pub struct Executable {
    name: String,
    program: Program,
    path: PathBuf,
}

impl Bench {
    /// Those of `programs` that we have, and any other builds of unloop.
    pub fn executables(&self, programs: &[Program]) -> Vec<Executable> {
        let present = programs.iter().filter_map(|&program| {
            let path = self.programs.path(program).ok()?.to_owned();
            Some(Executable { name: program.name().to_owned(), program, path })
        });
        let beside = self.options.beside.iter().map(|path| Executable {
            name: format!("unloop, {}", path.file_name().unwrap_or_default().to_string_lossy()),
            program: Program::Unloop,
            path: path.clone(),
        });
        present.chain(beside).collect()
    }

    /// Starts each of [`Self::executables`].
    pub fn start_each(&self, programs: &[Program], setup: &Setup) -> Result<Vec<Server>> {
        self.executables(programs).iter().map(|it| self.start_executable(it, setup)).collect()
    }

    pub fn start_executable(&self, executable: &Executable, setup: &Setup) -> Result<Server> {
        let Executable { name, program, path } = executable;
        Ok(Server { name: name.clone(), ..self.start_at(*program, path, setup)? })
    }

    /// Starts a forwarder, or the bare responder, and waits until it answers.
    pub fn start(&self, program: Program, setup: &Setup) -> Result<Server> {
        self.start_at(program, self.programs.path(program)?, setup)
    }

    fn start_at(&self, program: Program, path: &Path, setup: &Setup) -> Result<Server> {
        let sandbox = Sandbox::new()?;
        let config = setup.config(program, sandbox.address)?;
        let server = self.launch_at(program, path, sandbox, &config, setup.workers)?;
        server.wait_for_answer(&queries::numbered(0))?;
        progress(format_args!("{} is process {}", server.name, server.process.id()));
        Ok(server)
    }

    /// Starts a program on a configuration in its own format, and returns at once.
    pub fn launch(
        &self,
        program: Program,
        sandbox: Sandbox,
        config: &str,
        workers: usize,
    ) -> Result<Server> {
        self.launch_at(program, self.programs.path(program)?, sandbox, config, workers)
    }

    fn launch_at(
        &self,
        program: Program,
        path: &Path,
        sandbox: Sandbox,
        config: &str,
        workers: usize,
    ) -> Result<Server> {
        let with = |arguments: &[&str]| {
            let mut command = Command::new(path);
            command.args(arguments);
            command
        };
        let file = match program {
            Program::Unloop | Program::Coredns => "Corefile",
            Program::Bare | Program::Dnsdist | Program::Unbound => "server.conf",
        };
        let command = match program {
            Program::Bare => with(&[bare::FLAG, file]),
            Program::Unloop => sandbox.unloop_serve(path, workers),
            Program::Dnsdist => with(&["--supervised", "--disable-syslog", "--config", file]),
            Program::Unbound => with(&["-d", "-c", file]),
            Program::Coredns => with(&["-conf", file]),
        };
        sandbox.write(file, config)?;
        Server::spawn(program.name(), &command, sandbox, self.cores.for_server(workers))
    }
}
