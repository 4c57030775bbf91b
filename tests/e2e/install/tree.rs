//! A directory that stands for a host, for `--root`.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{COREFILE, HOST_RESOLV_CONF};
use crate::support::*;

pub const LAN: &str = "nameserver 192.168.1.1\nsearch lan\noptions ndots:2\n";

pub struct Tree {
    pub sandbox: Sandbox,
}

impl Tree {
    pub fn empty() -> Self {
        let tree = Self { sandbox: Sandbox::new() };
        fs::create_dir(tree.path("/")).unwrap();
        tree
    }

    /// With a plain /etc/resolv.conf.
    pub fn plain() -> Self {
        Self::empty().with(HOST_RESOLV_CONF, LAN)
    }

    /// As systemd-resolved leaves a host.
    pub fn resolved() -> Self {
        let stub = "nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch lan\n";
        Self::empty()
            .with("/run/systemd/resolve/stub-resolv.conf", stub)
            .with("/run/systemd/resolve/resolv.conf", "nameserver 192.168.1.1\nsearch lan\n")
            .with_link(HOST_RESOLV_CONF, "../run/systemd/resolve/stub-resolv.conf")
    }

    pub fn with(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(path, contents);
        self
    }

    pub fn with_link(self, path: &str, target: &str) -> Self {
        self.make_parents(path);
        symlink(target, self.path(path)).unwrap();
        self
    }

    pub fn with_mode(self, path: &str, mode: u32) -> Self {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.sandbox.path(&format!("host{path}"))
    }

    /// A new file can be read by all, whatever the umask.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.make_parents(path);
        let is_new = !self.has(path);
        fs::write(self.path(path), contents).unwrap();
        if is_new {
            fs::set_permissions(self.path(path), Permissions::from_mode(0o644)).unwrap();
        }
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// The lines that are neither comments nor empty, trimmed.
    #[track_caller]
    pub fn lines(&self, path: &str) -> Vec<String> {
        let text = self.read(path);
        let lines = text.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#'));
        lines.map(str::to_owned).collect()
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// The upstreams of each `forward` in the Corefile.
    #[track_caller]
    pub fn forwards(&self) -> Vec<String> {
        let to = |line: &String| Some(line.strip_prefix("forward . ")?.replace(" {", ""));
        self.lines(COREFILE).iter().filter_map(to).collect()
    }

    /// Runs `unloop` with these words and `--root`.
    #[track_caller]
    pub fn run(&self, words: &str) -> CommandOutput {
        self.run_args(&words.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn run_args(&self, arguments: &[&str]) -> CommandOutput {
        self.sandbox.run(&[arguments, &["--root", "host"]].concat())
    }

    /// Runs a command that must fail for this reason, and leave everything as it was.
    #[track_caller]
    pub fn refuses(&self, words: &str, reason: &str) {
        let before = self.snapshot();
        self.run(words).expect_code(1).says(reason);
        assert_eq!(self.snapshot(), before);
    }

    pub fn snapshot(&self) -> Snapshot {
        snapshot(&self.path("/"))
    }

    fn make_parents(&self, path: &str) {
        let real = self.path(path);
        let missing: Vec<_> = real.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
        for dir in missing.into_iter().rev() {
            fs::create_dir(dir).unwrap();
            fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
        }
    }
}

/// Each path's kind, mode, owner and contents.
pub type Snapshot = BTreeMap<PathBuf, String>;

pub fn snapshot(dir: &Path) -> Snapshot {
    let mut all = Snapshot::new();
    for path in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let found = path.symlink_metadata().unwrap();
        let mut contents = DefaultHasher::new();
        if found.is_dir() {
            all.extend(snapshot(&path));
        } else if found.is_symlink() {
            path.read_link().unwrap().hash(&mut contents);
        } else if found.len() < 1 << 20 {
            fs::read(&path).unwrap().hash(&mut contents);
        } else {
            found.len().hash(&mut contents);
        }
        let (mode, user, group) = (found.mode(), found.uid(), found.gid());
        all.insert(path, format!("{mode:o} {user}:{group} {:x}", contents.finish()));
    }
    all
}
