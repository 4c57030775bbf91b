//! What the daemon does with its caches as a whole: save, restore, hand over, list and flush.
//!
//! A thread of its own takes the jobs one at a time, so that a flush cannot be undone by a save, a
//! restore or a hand-over that began before it.

mod clock;
mod file;
mod hand_over;
pub mod listing;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::{Mutex, oneshot};
use tokio::task::spawn_blocking;

use self::file::CacheFile;
pub use self::file::remove as remove_file;
use super::control::Call;
use crate::config::Config;
pub use crate::plugins::cache::Selection;
use crate::plugins::cache::{CacheHandle, CacheView, Capture};
use crate::support::state_dir::StateDir;
use crate::upstream::Routing;

/// How often to look at the date, and whether a save is due.
const TICK: Duration = Duration::from_secs(1);
/// A slow disk must not hold up the exit for longer. The file then stays as it was.
const LAST_SAVE_LIMIT: Duration = Duration::from_secs(2);
/// For the other end of a stream to take or give its next bytes.
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);

/// The reply to a flush: the number of entries dropped, or what went wrong.
pub type Flushed = Result<usize, FlushError>;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum FlushError {
    /// The successor may have its copy already, so ask again when one of the two has gone.
    HandingOver,
    File(String),
}

type Job = Box<dyn FnOnce(&mut CacheFile, &InForce) + Send>;

/// The caches of the configuration in force. They are locked while routes change.
#[derive(Clone, Default)]
struct InForce(Arc<Mutex<Vec<Arc<CacheHandle>>>>);

impl InForce {
    fn handles(&self) -> Vec<Arc<CacheHandle>> {
        self.0.blocking_lock().clone()
    }

    fn views(&self) -> Vec<CacheView> {
        let captures: Vec<_> = self.0.blocking_lock().iter().map(Capture::of).collect();
        captures.into_iter().map(CacheView::from).collect()
    }
}

pub struct Caches {
    state: StateDir,
    in_force: InForce,
    /// `None` once closed.
    jobs: Option<mpsc::Sender<Job>>,
}

impl Caches {
    pub fn start(state: &StateDir, has_file: bool) -> io::Result<Self> {
        let (in_force, (jobs, queue)) = (InForce::default(), mpsc::channel::<Job>());
        let (mut file, caches) = (CacheFile::new(state.clone(), has_file), in_force.clone());
        std::thread::Builder::new().name("cache".into()).spawn(move || {
            loop {
                match queue.recv_timeout(TICK) {
                    Ok(job) => job(&mut file, &caches),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                file.on_tick(&caches);
            }
        })?;
        Ok(Self { state: state.clone(), in_force, jobs: Some(jobs) })
    }

    /// Queues a job. It runs whether or not the result is awaited.
    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut CacheFile, &InForce) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (done, result) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Box::new(|file, caches| _ = done.send(job(file, caches))));
        }
        result
    }

    /// Refreshes the routes, and makes the caches follow.
    pub async fn refresh_routes(&self, config: &Config, routing: &mut Routing) {
        let mut in_force = self.in_force.0.lock().await;
        let changes = routing.refresh().await;
        config.forget_answers(&changes);
        *in_force = config.caches().cloned().collect();
        if !changes.stanzas.is_empty() {
            self.run(CacheFile::on_new_upstreams);
        }
    }

    /// Reads the file in the background.
    pub fn restore(&self) {
        self.run(CacheFile::restore);
    }

    /// Takes the entries of the daemon that is being replaced, or failing that, those of the file.
    pub fn take_over(&self) -> impl Future<Output = ()> + use<> {
        let state = self.state.clone();
        let done = self.run(move |file, caches| match hand_over::receive(&state, caches) {
            true => file.begin_saving(),
            false => file.restore(caches),
        });
        async { _ = tokio::time::timeout(hand_over::LIMIT, done).await }
    }

    /// Streams a snapshot to a successor.
    pub fn send(&self, call: Call) {
        if let Ok(stream) = blocking(call.stream) {
            self.run(|_, caches| hand_over::send(stream, caches));
        }
    }

    /// Saves the caches for the next start.
    pub fn save(&self) -> impl Future<Output = ()> + use<> {
        let done = self.run(CacheFile::save_changes);
        async { _ = tokio::time::timeout(LAST_SAVE_LIMIT, done).await }
    }

    /// Begins no more saves, as the file may now be another daemon's.
    pub fn close(&mut self) {
        self.jobs = None;
    }

    pub fn list(&self, selection: Selection, call: Call) {
        if let Ok(stream) = blocking(call.stream) {
            let caches = self.in_force.clone();
            spawn_blocking(move || listing::write(stream, &caches.views(), &selection));
        }
    }

    pub fn flush(&self, selection: Selection, call: Call, is_handing_over: bool) {
        if is_handing_over {
            tokio::spawn(call.reply(&Flushed::Err(FlushError::HandingOver)));
            return;
        }
        let flushed = self.run(move |file, caches| -> Flushed {
            let dropped = caches.handles().iter().map(|cache| cache.flush(&selection)).sum();
            file.replace(caches).map(|()| dropped).map_err(FlushError::File)
        });
        tokio::spawn(async move {
            if let Ok(flushed) = flushed.await {
                call.reply(&flushed).await;
            }
        });
    }
}

fn blocking(stream: tokio::net::UnixStream) -> io::Result<UnixStream> {
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(STREAM_TIMEOUT))?;
    Ok(stream)
}
