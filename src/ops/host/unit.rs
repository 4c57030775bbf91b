//! A systemd service's command line and environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Context;
use regex::{Captures, Regex};

use super::flags::Flags;
use super::{Origin, Root, Setting};

/// The directories that hold units, highest priority first.
const UNIT_DIRS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Default)]
pub struct Unit {
    /// The words of `ExecStart`, as written.
    pub exec_start: Vec<String>,
    /// `ExecStart`, with its variables expanded.
    pub(super) command: Flags,
    pub(super) environment: Environment,
}

/// Each variable's value, and the file that set it.
#[derive(Default)]
pub(super) struct Environment(BTreeMap<String, (String, PathBuf)>);

impl Unit {
    /// The names, without `.service`, of the services that are `prefix` or start with `prefix-`.
    pub fn names(root: &Root, prefix: &str) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        for dir in UNIT_DIRS {
            let files = root.list_files(dir, &["service"])?;
            names.extend(files.iter().filter_map(|file| Some(file.file_stem()?.to_str()?.into())));
        }
        names.retain(|name: &String| name.split('-').next() == Some(prefix));
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub fn is_enabled(root: &Root, name: &str) -> bool {
        let link = format!("/etc/systemd/system/multi-user.target.wants/{name}.service");
        root.locate_nofollow(link).is_ok_and(|link| link.symlink_metadata().is_ok())
    }

    /// Reads `NAME.service` and its drop-ins. A unit that is not there is empty.
    pub fn read(root: &Root, name: &str) -> anyhow::Result<Self> {
        Self::read_without(root, name, None)
    }

    /// The unit as it would be without one of its drop-ins.
    pub fn read_without(root: &Root, name: &str, drop_in: Option<&Path>) -> anyhow::Result<Self> {
        let mut environment = Environment::default();
        let mut environment_files = Vec::new();
        let mut command = (Vec::new(), PathBuf::new());
        for file in files(root, name)?.into_iter().filter(|file| Some(&**file) != drop_in) {
            let text = root.read_text(&file)?.unwrap_or_default();
            for (key, value) in assignments(&text) {
                let value = value.replace("%N", name).replace("%p", name);
                let value = value.replace("%n", &format!("{name}.service"));
                let words = || {
                    shlex::split(&value)
                        .with_context(|| format!("{key} in {} has an open quote", file.display()))
                };
                match key.as_str() {
                    "Environment" if value.is_empty() => environment.0.clear(),
                    "Environment" => {
                        for (variable, value) in words()?.iter().filter_map(|w| w.split_once('=')) {
                            environment.set(variable, value, &file);
                        }
                    }
                    "EnvironmentFile" if value.is_empty() => environment_files.clear(),
                    "EnvironmentFile" => {
                        environment_files.push(PathBuf::from(value.trim_start_matches('-')));
                    }
                    "ExecStart" => command = (words()?, file.clone()),
                    _ => {}
                }
            }
        }
        for file in &environment_files {
            environment.load(root, file)?;
        }
        let expanded = environment.expand(&command.0, &command.1);
        Ok(Self { exec_start: command.0, command: expanded, environment })
    }

    pub fn variable(&self, name: &str) -> Option<Setting<String>> {
        self.environment.get(name)
    }
}

impl Environment {
    pub fn get(&self, variable: &str) -> Option<Setting<String>> {
        let (value, file) = self.0.get(variable).filter(|(value, _)| !value.is_empty())?;
        Some(Setting::new(value.clone(), Origin::Environment(file.clone())))
    }

    pub fn set(&mut self, variable: &str, value: &str, file: &Path) {
        self.0.insert(variable.to_owned(), (value.to_owned(), file.to_owned()));
    }

    /// Adds the variables of an environment file, if it exists.
    pub fn load(&mut self, root: &Root, file: &Path) -> anyhow::Result<()> {
        for (variable, value) in assignments(&root.read_text(file)?.unwrap_or_default()) {
            let unquoted = if value.starts_with(['"', '\'']) { shlex::split(&value) } else { None };
            self.set(&variable, &unquoted.map_or(value, |words| words.join(" ")), file);
        }
        Ok(())
    }

    /// Expands the words of a command in `file`: `$NAME` alone becomes any number of words, and
    /// `${NAME}` is replaced within its word.
    pub fn expand(&self, words: &[String], file: &Path) -> Flags {
        static BRACED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("the pattern is valid"));
        let mut flags = Vec::new();
        for word in words {
            if let Some((value, file)) = word.strip_prefix('$').and_then(|name| self.0.get(name)) {
                let words = shlex::split(value).unwrap_or_default().into_iter();
                flags.extend(words.map(|word| Setting::new(word, Origin::Flag(file.clone()))));
            } else {
                let word = BRACED.replace_all(word, |found: &Captures<'_>| {
                    self.0.get(&found[1]).map_or("", |(value, _)| value.as_str())
                });
                flags.push(Setting::new(word.into_owned(), Origin::Flag(file.to_owned())));
            }
        }
        Flags(flags)
    }
}

/// The unit's own file, then its drop-ins. Those of `a-.service` apply to `a-b.service` too.
fn files(root: &Root, name: &str) -> anyhow::Result<Vec<PathBuf>> {
    let prefixes = name.rmatch_indices('-').map(|(end, _)| &name[..=end]);
    let names = [name].into_iter().chain(prefixes);
    let dirs = names.flat_map(|name| UNIT_DIRS.map(|dir| format!("{dir}/{name}.service.d")));
    let candidates = UNIT_DIRS.map(|dir| PathBuf::from(format!("{dir}/{name}.service")));
    let main = candidates.into_iter().find(|file| root.exists(file));
    Ok(main.into_iter().chain(drop_ins(root, dirs)?).collect())
}

/// The drop-ins of `dirs` in order of their names. Of two with one name, the first hides the other.
pub(super) fn drop_ins(
    root: &Root,
    dirs: impl IntoIterator<Item = String>,
) -> anyhow::Result<Vec<PathBuf>> {
    let mut by_name = BTreeMap::new();
    for dir in dirs {
        for file in root.list_files(dir, &["conf"])? {
            by_name.entry(file.file_name().map(ToOwned::to_owned)).or_insert(file);
        }
    }
    Ok(by_name.into_values().collect())
}

/// The `KEY=VALUE` lines of a file, with continued lines joined and comments left out.
pub(super) fn assignments(text: &str) -> Vec<(String, String)> {
    let mut joined = String::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        match line.strip_suffix('\\') {
            Some(start) => joined.extend([start, " "]),
            None => joined.extend([line, "\n"]),
        }
    }
    let pairs = joined.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}
