//! Edits that change the lines about one subject, and keep every other byte.

use std::io;
use std::path::Path;

use anyhow::Context;

use super::line::{self, Line, Statement};
use super::{MAX_SIZE, Override};
use crate::corefile::Diagnostic;
use crate::dns::wire::Name;
use crate::support::atomic_file::LockedFile;
use crate::support::state_dir::StateDir;
use crate::support::text;

/// What an edit is about.
#[derive(Clone, Debug)]
pub enum Subject {
    /// A domain or a CIDR, as typed, with the zones that it stands for.
    Zone(String, Vec<Name>),
    Fallback,
    Host(String, Name),
}

impl Subject {
    pub fn zone(text: &str) -> Result<Self, Diagnostic> {
        Ok(Self::Zone(text.to_owned(), line::parse_zones(text)?))
    }

    pub fn host(text: &str) -> Result<Self, Diagnostic> {
        Ok(Self::Host(text.to_owned(), line::parse_host_name(text)?))
    }

    /// What is left of a line without this subject, or `None` if the line is not about it.
    fn remove_from(&self, line: &Line<'_>) -> Option<Vec<String>> {
        match (self, line.statement().ok()?) {
            (Self::Fallback, Statement::Fallback { .. }) => Some(Vec::new()),
            (Self::Zone(_, ours), Statement::Forward { zones, upstreams }) => {
                let others: Vec<_> = zones.iter().filter(|zone| !ours.contains(zone)).collect();
                let rewrite = |zone| format!("forward {zone} {}", upstreams.join(" "));
                (others.len() < zones.len()).then(|| others.into_iter().map(rewrite).collect())
            }
            (Self::Host(_, ours), Statement::Host { address, mut names }) => {
                let count = names.len();
                names.retain(|name| line::parse_host_name(name).ok().as_ref() != Some(ours));
                let rest =
                    (!names.is_empty()).then(|| format!("host {address} {}", names.join(" ")));
                (names.len() < count).then(|| rest.into_iter().collect())
            }
            _ => None,
        }
    }
}

/// The new lines for a subject, which replace all its old ones.
pub struct Change {
    subject: Subject,
    lines: Vec<String>,
}

impl Change {
    /// `values` are upstreams or, for a host, addresses.
    pub fn set(subject: Subject, values: &[&str]) -> Result<Self, Diagnostic> {
        let values: Vec<_> = values.iter().map(|value| anchored(value)).collect();
        for value in &values {
            match subject {
                Subject::Host(..) => drop(line::parse_address(value)?),
                _ => drop(line::parse_upstream(value)?),
            }
            let breaks_line =
                |c: &char| line::is_separator(*c) || c.is_control() || "#;".contains(*c);
            if let Some(c) = value.chars().find(breaks_line) {
                let message = format!("`{value}` holds {c:?}, which the override file cannot");
                return Err(Diagnostic::unplaced(message));
            }
        }
        let each = values.iter();
        let lines = match &subject {
            // One to a line, so that the file can still be read as a resolv.conf.
            Subject::Zone(zone, _) if zone == "." => {
                each.map(|to| format!("nameserver {to}")).collect()
            }
            Subject::Zone(zone, _) => vec![format!("forward {zone} {}", values.join(" "))],
            Subject::Fallback => vec![format!("fallback {}", values.join(" "))],
            Subject::Host(name, _) => each.map(|ip| format!("host {ip} {name}")).collect(),
        };
        Ok(Self { subject, lines })
    }

    pub fn unset(subject: Subject) -> Self {
        Self { subject, lines: Vec::new() }
    }

    /// Edits the file under its lock, and says whether that changed it. If the result would not
    /// load, the error is a [`Diagnostic`] and the file stays as it was.
    pub fn apply(&self, state: &StateDir) -> anyhow::Result<bool> {
        let path = state.override_file();
        if self.lines.is_empty() && matches!(path.try_exists(), Ok(false)) {
            return Ok(false);
        }
        let failed = |error: io::Error| write_error(path, error);
        if path.starts_with(state.path()) {
            state.create().map_err(failed)?;
        }
        let file = LockedFile::open(path).map_err(failed)?;
        let old = file.read(MAX_SIZE).with_context(|| format!("cannot read {}", path.display()))?;
        let new = self.rewrite(path, &old)?;
        if new != old {
            file.replace(&new).map_err(failed)?;
        }
        // Save the last good copy in case no daemon is running. A daemon saves its own, and logs errors.
        let _ = file.copy_to(&state.last_good_override(), &new);
        Ok(new != old)
    }

    /// The contents after this change, which are known to load.
    pub fn rewrite(&self, path: &Path, old: &[u8]) -> Result<Vec<u8>, Diagnostic> {
        let new = text::edit_encoded(old, |old| self.splice(path, old)).ok_or_else(|| {
            let message =
                format!("{} is not valid UTF-16, so an edit would lose some of it", path.display());
            Diagnostic::unplaced(message).help("save it as UTF-8")
        })?;
        if new.len() as u64 > MAX_SIZE {
            let message =
                format!("{} would be over the limit of {} MiB", path.display(), MAX_SIZE >> 20);
            return Err(Diagnostic::unplaced(message));
        }
        // A fault that was there before is reported at its line in the file as it stands.
        Override::parse(path, &new).map_err(|error| match Override::parse(path, old) {
            Err(earlier) if earlier.message == error.message => earlier,
            _ => error,
        })?;
        Ok(new)
    }

    /// The new lines go where the first old one was, or else at the end.
    fn splice(&self, path: &Path, old: &[u8]) -> Vec<u8> {
        let mut output = Output::like(old);
        let mut pending = self.lines.clone();
        for line in line::lines(path, old) {
            match self.subject.remove_from(&line) {
                Some(mut rest) => {
                    rest.append(&mut pending);
                    output.push_lines(&rest, line.comment);
                }
                None => output.bytes.extend(line.raw),
            }
        }
        output.push_lines(&pending, b"");
        output.bytes
    }
}

/// A file being written in the style of an older one.
struct Output {
    bytes: Vec<u8>,
    line_end: &'static [u8],
}

impl Output {
    fn like(old: &[u8]) -> Self {
        let line_end: &[u8] = match text::line_end(old) {
            b'\r' => b"\r",
            _ if old.windows(2).any(|pair| pair == b"\r\n") => b"\r\n",
            _ => b"\n",
        };
        Self { bytes: Vec::new(), line_end }
    }

    /// The comment follows the first line, or stands alone if there is none.
    fn push_lines(&mut self, lines: &[String], comment: &[u8]) {
        match lines.split_first() {
            _ if comment.is_empty() => lines.iter().for_each(|line| self.push(line.as_bytes())),
            Some((first, rest)) => {
                self.push(&[first.as_bytes(), b" ", comment].concat());
                self.push_lines(rest, b"");
            }
            None => self.push(comment),
        }
    }

    fn push(&mut self, line: &[u8]) {
        if !self.bytes.is_empty() && self.bytes.last() != self.line_end.last() {
            self.bytes.extend(self.line_end);
        }
        self.bytes.extend([line, self.line_end].concat());
    }
}

fn write_error(path: &Path, error: io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => "; run this with sudo",
        io::ErrorKind::ReadOnlyFilesystem => "; if it is a mounted ConfigMap, edit the ConfigMap",
        io::ErrorKind::ResourceBusy => {
            "; a file that is a mount of its own cannot be replaced, so mount its directory"
        }
        _ => "",
    };
    anyhow::anyhow!("cannot write {}: {error}{advice}", path.display())
}

/// Makes the path of a kubeconfig absolute, as the daemon has another working directory.
fn anchored(value: &str) -> String {
    let absolute = value.split_once("?kubeconfig=").and_then(|(service, path)| {
        Some(format!("{service}?kubeconfig={}", std::path::absolute(path).ok()?.to_str()?))
    });
    absolute.unwrap_or_else(|| value.to_owned())
}
