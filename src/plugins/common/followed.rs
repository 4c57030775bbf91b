//! A data file that a directive reads at load time and again whenever it changes.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use parking_lot::Mutex;

use crate::corefile::{Diagnostic, Directive, Token};
use crate::plugins::{Mode, Setup};
use crate::support::log;
use crate::support::task::Task;
use crate::support::watch::{self, Poller, Watcher};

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
        Self::of(&option.exactly::<1>("DURATION")?[0])
    }

    pub fn of(period: &Token) -> Result<Self, Diagnostic> {
        Ok(if period.duration()?.is_zero() { Self::Never } else { Self::OnChange })
    }
}

/// Whether a directive is still of use if its file is never read.
#[derive(PartialEq)]
pub enum Need {
    Optional,
    Required,
}

/// Reads files, and follows each one that it was asked for.
#[derive(Default)]
pub struct Files {
    poller: Poller,
    watcher: Option<Watcher>,
    /// Those that the latest load asked for.
    paths: HashSet<PathBuf>,
    /// About the contents that are being loaded.
    pub warnings: Vec<String>,
    /// Why a part of them is not in use. `unloop status` shows these until the next load.
    pub failures: Vec<String>,
}

impl Files {
    fn follow(&mut self, path: &Path) {
        if let Some(watcher) = &mut self.watcher
            && self.paths.insert(path.to_owned())
        {
            watcher.add(path);
        }
    }

    /// The entries of a directory. One that comes or goes is a change.
    pub fn list(&mut self, directory: &Path) -> io::Result<Vec<DirEntry>> {
        self.follow(directory);
        let entries = directory.read_dir().and_then(Iterator::collect);
        entries.inspect_err(|error| self.poller.retry_later(directory, error))
    }

    pub fn read(&mut self, path: &Path, max_mebibytes: u64) -> Result<Vec<u8>, LoadError> {
        self.follow(path);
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
    /// Invalid contents are an error at load time. After an edit they are only reported.
    pub fn start(
        load: impl Fn(&Path, &mut Files) -> Result<T, LoadError> + Send + 'static,
        need: Need,
        path: PathBuf,
        refresh: Refresh,
        directive: &Directive,
        setup: &mut Setup<'_>,
    ) -> Result<Self, Diagnostic> {
        let live = refresh == Refresh::OnChange && setup.mode == Mode::Serve;
        let mut files = Files {
            poller: setup.poller.clone(),
            watcher: live.then(|| Watcher::new(setup.poller)),
            ..Files::default()
        };
        let (current, mut unread) = (Arc::new(ArcSwapOption::empty()), None);
        match load(&path, &mut files) {
            Ok(contents) => current.store(Some(Arc::new(contents))),
            Err(LoadError::Invalid(fault)) => return Err(directive.error(fault)),
            Err(error) => {
                let fault = directive.error(error.to_string());
                unread = (need == Need::Required).then(|| error.to_string());
                match refresh {
                    Refresh::OnChange => setup.warn(fault.help("it is loaded once it can be read")),
                    Refresh::Never if need == Need::Optional => setup.warn(fault),
                    Refresh::Never => setup.missing_on_host(fault)?,
                }
            }
        }
        let found = files.warnings.drain(..).chain(files.failures.iter().cloned());
        setup.warnings.extend(found.map(|warning| directive.error(warning)));
        let (name, latest) = (directive.name.text.clone(), current.clone());
        let of_plugin = move |text: String| format!("plugin/{name}: {text}");
        let failures = Vec::from_iter(files.failures.drain(..).chain(unread).map(&of_plugin));
        let failures = Arc::new(Mutex::new(failures));
        setup.settings.file_failures.push(failures.clone());
        let reload = move |files: &mut Files| {
            let loaded = load(&path, files);
            if let Err(error) = &loaded {
                let effect = latest.load().as_ref().map(|_| "; the old contents stay in use");
                files.failures.push(format!("{error}{}", effect.unwrap_or_default()));
            }
            let found = Vec::from_iter(files.failures.drain(..).map(&of_plugin));
            failures.lock().clone_from(&found);
            let warnings = files.warnings.drain(..).map(&of_plugin);
            warnings.chain(found).for_each(|warning| log::warning!("{warning}"));
            if let Ok(contents) = loaded {
                latest.store(Some(Arc::new(contents)));
                log::info!("{}", of_plugin(format!("reloaded {}", path.display())));
            }
        };
        Ok(Self { current, _task: setup.spawn(follow(files, reload)) })
    }

    /// `None` until the file has been read once.
    #[inline]
    pub fn get(&self) -> Guard<Option<Arc<T>>> {
        self.current.load()
    }
}

async fn follow(mut files: Files, mut reload: impl Fn(&mut Files) + Send + 'static) {
    while let Some(watcher) = &mut files.watcher {
        watcher.changed().await;
        // A large file must not hold up health checks and signals on the control thread.
        let reloading = tokio::task::spawn_blocking(move || {
            files.paths.clear();
            reload(&mut files);
            if let Some(watcher) = &mut files.watcher {
                watcher.follow(&Vec::from_iter(files.paths.iter().cloned()));
            }
            (files, reload)
        });
        let Ok(returned) = reloading.await else { return };
        (files, reload) = returned;
    }
}
