//! The namespaces of a test, made to look like a running host.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::tree::{Snapshot, snapshot};
use super::*;
use crate::support::*;

const MOCK_PROGRAMS: &str = "/run/bin";

/// Its /etc, /usr/local, /var/lib and /run are its own. It needs [`in_namespace`].
pub struct RunningHost {
    /// The one nameserver in its resolv.conf, which gives 192.0.2.1 for every name.
    pub router: Upstream,
}

impl RunningHost {
    pub fn boot() -> Self {
        for dir in ["/etc", "/usr/local", "/var/lib", "/run"] {
            mount_tmpfs(dir, "mode=755");
        }
        write(HOST_RESOLV_CONF, "nameserver 192.168.1.1\nsearch lan\n");
        fs::create_dir_all("/run/systemd/system").unwrap();
        let systemctl = format!("{MOCK_PROGRAMS}/systemctl");
        write(&systemctl, include_str!("systemctl.sh"));
        fs::set_permissions(systemctl, Permissions::from_mode(0o755)).unwrap();
        Self { router: Upstream::on_new_address("192.168.1.1", 53, "192.0.2.1") }
    }

    /// Runs `unloop` with these words, as `sudo` would.
    #[track_caller]
    pub fn run(&self, words: &str) -> CommandOutput {
        run(command(UNLOOP).args(words.split(' ')))
    }

    #[track_caller]
    pub fn systemctl(&self, words: &str) {
        run(command("systemctl").args(words.split(' '))).success();
    }

    /// What `systemctl` has been asked to do since the last call.
    pub fn take_calls(&self) -> Vec<String> {
        let log = fs::read_to_string("/run/systemctl.log").unwrap();
        fs::write("/run/systemctl.log", "").unwrap();
        log.lines().filter(|call| !call.starts_with("show")).map(str::to_owned).collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        ["/etc", "/usr/local"].into_iter().flat_map(|dir| snapshot(Path::new(dir))).collect()
    }
}

impl Drop for RunningHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string("/run/unloop.log").unwrap_or_default());
        }
        let _ = command("systemctl").args(["stop", "unloop"]).status();
    }
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", format!("{MOCK_PROGRAMS}:{}", std::env::var("PATH").unwrap()));
    command
}

pub fn write(path: &str, text: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn client(address: &str) -> Client {
    Client::udp(format!("{address}:53").parse().unwrap())
}
