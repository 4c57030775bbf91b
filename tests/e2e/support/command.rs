//! Commands that run to their end, in a temporary directory and a clean environment.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{TIMEOUT, mount_file};

pub const UNLOOP: &str = env!("CARGO_BIN_EXE_unloop");
pub const NOBODY: u32 = 65_534;

/// A temporary directory that is the working directory and the home of every command made here.
/// Their state directory is `state` inside it.
pub struct Sandbox {
    dir: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { dir: TempDir::new().unwrap() };
        fs::create_dir(sandbox.state_dir()).unwrap();
        sandbox
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path("state")
    }

    pub fn override_file(&self) -> PathBuf {
        self.path("state/upstreams.conf")
    }

    /// Creates or replaces a file by renaming, so that no reader sees half of it.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (path, temporary) = (self.path(relative), self.path(&format!("{relative}.new")));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&temporary, contents).unwrap();
        fs::rename(&temporary, &path).unwrap();
        path
    }

    /// Runs `unloop check` on a Corefile with this text.
    #[track_caller]
    pub fn check(&self, corefile: &str) -> CommandOutput {
        self.write("Corefile", corefile);
        self.run(&["check", "Corefile"])
    }

    /// Runs `unloop check` on one block of directives, the first of which is on line 2.
    #[track_caller]
    pub fn check_block(&self, directives: &str) -> CommandOutput {
        self.check(&format!(". {{\n{directives}\n}}\n"))
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    /// A command that inherits nothing but `PATH`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.root());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.root()).env("UNLOOP_STATE_DIR", self.state_dir());
        command
    }

    /// `unloop` as an ordinary user who owns the sandbox and names no state directory. It needs a
    /// namespace.
    pub fn unloop_as_nobody(&self) -> Command {
        // The build directory may be closed to that user.
        let program = self.path("unloop");
        if !program.exists() {
            mount_file(Path::new(UNLOOP), self.write("unloop", "").to_str().unwrap());
            chown(self.root(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut command = self.command(program.to_str().unwrap());
        command.env_remove("UNLOOP_STATE_DIR").uid(NOBODY).gid(NOBODY);
        command
    }

    /// Runs `unloop` with these arguments.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> CommandOutput {
        run(self.command(UNLOOP).args(arguments))
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "wrong exit code after:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.expect_code(0)
    }

    /// Checks that standard output or standard error contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.output().contains(text), "no {text:?} in:\n{}", self.output());
        self
    }

    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}):\n{}", self.output()),
        }
    }
}

/// [`Sandbox::check`], in an empty sandbox.
#[track_caller]
pub fn check(corefile: &str) -> CommandOutput {
    Sandbox::new().check(corefile)
}

/// [`Sandbox::check_block`], in an empty sandbox.
#[track_caller]
pub fn check_block(directives: &str) -> CommandOutput {
    Sandbox::new().check_block(directives)
}

/// Runs any command to its end. One that hangs is killed, and fails the test.
#[track_caller]
pub fn run(command: &mut Command) -> CommandOutput {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let pid = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let Ok(output) = receiver.recv_timeout(3 * TIMEOUT) else {
        let _ = kill_process(pid, Signal::KILL);
        panic!("{command:?} did not end: {:?}", receiver.recv_timeout(TIMEOUT));
    };
    CommandOutput {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// A program that exits with 0 if its C library finds an address for the name that it is given.
pub fn lookup_program(sandbox: &Sandbox, compiler: &str) -> String {
    let source = "#include <netdb.h>\nint main(int count, char **words) { return !gethostbyname(words[1]); }";
    sandbox.write("lookup.c", source);
    run(sandbox.command(compiler).args(["-o", compiler, "lookup.c"])).success();
    sandbox.path(compiler).display().to_string()
}
