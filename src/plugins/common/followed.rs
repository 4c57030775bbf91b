//! A data file that a directive reads at load time and again whenever it changes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};

use crate::corefile::{Diagnostic, Directive};
use crate::plugins::{Mode, Setup};
use crate::support::log;
use crate::support::task::Task;
use crate::support::watch::{self, Poller, Watcher};

/// How one kind of file is read.
pub trait FileFormat: Send + 'static {
    type Contents: Send + Sync;

    const DIRECTIVE: &'static str;
    /// Whether the directive is still of use if the file is never read.
    const OPTIONAL: bool;

    fn load(&self, path: &Path, files: &mut Files) -> Result<Self::Contents, LoadError>;
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file may yet appear.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{0}")]
    Invalid(String),
}

impl LoadError {
    pub fn at(path: &Path, line: usize, fault: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{}:{line}: {fault}", path.display()))
    }
}

/// What the `reload` option asks for. A change is noticed at once, so only zero matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Refresh {
    #[default]
    OnChange,
    Never,
}

impl Refresh {
    pub fn parse(option: &Directive) -> Result<Self, Diagnostic> {
        let [period] = option.exactly("DURATION")?;
        Ok(if period.duration()?.is_zero() { Self::Never } else { Self::OnChange })
    }
}

/// Reads files, and follows each one that it was asked for.
#[derive(Default)]
pub struct Files {
    poller: Poller,
    watcher: Option<Watcher>,
    paths: Vec<PathBuf>,
}

impl Files {
    pub fn read(&mut self, path: &Path, max_mebibytes: u64) -> Result<Vec<u8>, LoadError> {
        if let Some(watcher) = &mut self.watcher
            && !self.paths.iter().any(|known| known == path)
        {
            self.paths.push(path.to_owned());
            watcher.follow(&self.paths);
        }
        let bytes = watch::read(path, max_mebibytes << 20);
        bytes.inspect_err(|error| self.poller.retry_later(path, error)).map_err(|error| match error
            .kind()
        {
            io::ErrorKind::FileTooLarge => {
                LoadError::Invalid(format!("cannot read {}: {error}", path.display()))
            }
            _ => LoadError::Unreadable(path.to_owned(), error),
        })
    }
}

/// The last good contents of a file.
pub struct Followed<T> {
    current: Arc<ArcSwapOption<T>>,
    _task: Task,
}

impl<T: Send + Sync + 'static> Followed<T> {
    /// Invalid contents are an error at load time. After an edit they are only logged.
    pub fn start<F: FileFormat<Contents = T>>(
        format: F,
        path: PathBuf,
        refresh: Refresh,
        directive: &Directive,
        setup: &mut Setup<'_>,
    ) -> Result<Self, Diagnostic> {
        let live = refresh == Refresh::OnChange && setup.mode == Mode::Serve;
        let mut files = Files {
            poller: setup.poller.clone(),
            watcher: live.then(|| Watcher::new(setup.poller)),
            paths: Vec::new(),
        };
        let current = Arc::new(ArcSwapOption::empty());
        match format.load(&path, &mut files) {
            Ok(contents) => current.store(Some(Arc::new(contents))),
            Err(LoadError::Invalid(fault)) => return Err(directive.error(fault)),
            Err(error) => {
                let fault = directive.error(error.to_string());
                match refresh {
                    Refresh::OnChange => setup.warn(fault.help("it is loaded once it can be read")),
                    Refresh::Never if F::OPTIONAL => setup.warn(fault),
                    Refresh::Never => setup.missing_on_host(fault)?,
                }
            }
        }
        let follower = Follower { format, path, files, current: current.clone() };
        Ok(Self { current, _task: setup.spawn(follower.run()) })
    }

    /// `None` until the file has been read once.
    #[inline]
    pub fn get(&self) -> Guard<Option<Arc<T>>> {
        self.current.load()
    }
}

struct Follower<F: FileFormat> {
    format: F,
    path: PathBuf,
    files: Files,
    current: Arc<ArcSwapOption<F::Contents>>,
}

impl<F: FileFormat> Follower<F> {
    async fn run(mut self) {
        while let Some(watcher) = &mut self.files.watcher {
            watcher.changed().await;
            // A large file must not hold up health checks and signals on the control thread.
            let Ok(follower) = tokio::task::spawn_blocking(|| self.reload()).await else { return };
            self = follower;
        }
    }

    fn reload(mut self) -> Self {
        let directive = F::DIRECTIVE;
        match self.format.load(&self.path, &mut self.files) {
            Ok(contents) => {
                self.current.store(Some(Arc::new(contents)));
                log::info!("plugin/{directive}: reloaded {}", self.path.display());
            }
            Err(error) => {
                log::warning!("plugin/{directive}: {error}; the old contents stay in use")
            }
        }
        self
    }
}
