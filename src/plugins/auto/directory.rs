//! Finding the zone files under a directory, and reading them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ahash::AHashMap;

use crate::corefile::{Diagnostic, Token};
use crate::dns::wire::Name;
use crate::plugins::common::go_regex::Regex;
use crate::plugins::common::{Files, LoadError};
use crate::plugins::file::{Zone, read_zone};
use crate::support::watch::may_pass;

/// Bounds the walk of a directory that was named by mistake.
const MAX_ENTRIES: usize = 100_000;
/// CoreDNS's limit.
const MAX_PATTERN: usize = 10_000;

/// `None` for a zone whose file has never loaded. Its names must not go to an upstream.
pub type ZonesByOrigin = AHashMap<Name, Option<Arc<Zone>>>;

/// How a file's name gives its zone's.
pub struct Naming {
    pattern: Regex,
    /// `{1}` or `{NAME}` stands for a group.
    template: String,
}

impl Default for Naming {
    fn default() -> Self {
        Self { pattern: r"db\.(.*)".parse().expect("a valid pattern"), template: "{1}".into() }
    }
}

impl Naming {
    pub fn parse(word: &Token, template: &Token) -> Result<Self, Diagnostic> {
        if word.text.len() > MAX_PATTERN {
            return Err(word.error(format!("the pattern is over {MAX_PATTERN} bytes long")));
        }
        let pattern: Regex = word.parse("a regular expression")?;
        if pattern.group_count() == 1 {
            let help = r"put the zone's name in parentheses, as in db\.(.*) {1}";
            return Err(word.error("the pattern has no group").help(help));
        }
        Ok(Self { pattern, template: template.text.clone() })
    }

    /// `None` if it is not a zone file.
    fn origin(&self, path: &Path) -> Option<String> {
        let groups = self.pattern.groups(path.file_name()?.to_str()?)?;
        let mut origin = String::new();
        for piece in self.template.split_inclusive('}') {
            match piece.strip_suffix('}').and_then(|open| open.rsplit_once('{')) {
                Some((fixed, group)) => {
                    let number = group.parse().ok().or_else(|| self.pattern.group_named(group));
                    origin.push_str(fixed);
                    origin.extend(number.and_then(|number| groups.get(number).copied()));
                }
                None => origin.push_str(piece),
            }
        }
        Some(origin).filter(|origin| !origin.is_empty())
    }
}

/// A file that cannot be loaded gives a warning, and its zone stays as it is in `old`.
pub fn read(
    directory: &Path,
    naming: &Naming,
    old: &ZonesByOrigin,
    files: &mut Files,
) -> Result<ZonesByOrigin, LoadError> {
    let (mut zones, mut sources) = (ZonesByOrigin::new(), AHashMap::<Name, PathBuf>::new());
    let paths = files_under(directory, files)?;
    if let Some(path) = paths.first().filter(|_| paths.iter().all(|it| naming.origin(it).is_none()))
    {
        let path = path.display();
        files.warnings.push(format!("the pattern matches neither {path} nor any other file"));
    }
    for path in paths {
        let Some(text) = naming.origin(&path) else { continue };
        let origin: Name = match text.parse() {
            Ok(origin) => origin,
            Err(error) => {
                files.warnings.push(format!(
                    "{} is skipped: `{text}` is not a zone: {error}",
                    path.display()
                ));
                continue;
            }
        };
        if let Some(first) = sources.get(&origin) {
            // A mounted ConfigMap has each file once more, as a link.
            if first.canonicalize().ok() != path.canonicalize().ok() {
                files.warnings.push(format!(
                    "{} is skipped: {} has {origin}",
                    path.display(),
                    first.display()
                ));
            }
            continue;
        }
        let zone = read_zone(&origin, &path, files).map(Some).unwrap_or_else(|error| {
            let kept = old.get(&origin).cloned().flatten();
            files.failures.push(match kept {
                Some(_) => format!("{error}; the old contents stay in use"),
                None => format!("{error}; names in {origin} get SERVFAIL"),
            });
            kept
        });
        zones.insert(origin.clone(), zone);
        sources.insert(origin, path);
    }
    Ok(zones)
}

/// In the order of their paths. Links to directories are not entered, so there is no cycle.
fn files_under(top: &Path, files: &mut Files) -> Result<Vec<PathBuf>, LoadError> {
    let (mut found, mut unread, mut count) = (Vec::new(), vec![top.to_owned()], 0);
    while let Some(directory) = unread.pop() {
        let entries = match files.list(&directory) {
            Ok(entries) => entries,
            // Only a directory that is gone takes its zones with it.
            Err(error)
                if may_pass(&error) || directory == top && error.kind() != ErrorKind::NotFound =>
            {
                return Err(LoadError::Unreadable(directory, error));
            }
            Err(error) => {
                files.warnings.push(LoadError::Unreadable(directory, error).to_string());
                continue;
            }
        };
        count += entries.len();
        if count > MAX_ENTRIES {
            return Err(LoadError::Invalid(format!(
                "{} has over {MAX_ENTRIES} entries",
                top.display()
            )));
        }
        for entry in entries {
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory { unread.push(entry.path()) } else { found.push(entry.path()) }
        }
    }
    found.sort_unstable();
    Ok(found)
}
