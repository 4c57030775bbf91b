//! The daemon's end of the control socket.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep, timeout};

use super::{Request, TIMEOUT, with_short_path};
use crate::support::log;
use crate::support::state_dir::StateDir;
use crate::support::task::Task;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST: u64 = 16 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How often to check that the socket is still there.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A request, and the connection that its reply goes to.
pub struct Call {
    pub request: Request,
    pub stream: UnixStream,
    _permit: OwnedSemaphorePermit,
}

impl Call {
    /// Sends the reply. Spawn the result, so that a client that does not read holds nothing up.
    pub fn reply<T: Serialize>(mut self, value: &T) -> impl Future<Output = ()> + use<T> {
        let json = serde_json::to_vec(value).unwrap_or_default();
        async move {
            let _ = timeout(TIMEOUT, self.stream.write_all(&json)).await;
            drop(self);
        }
    }
}

pub struct Control {
    state: StateDir,
    calls: (mpsc::Sender<Call>, mpsc::Receiver<Call>),
    /// The socket's inode, and the task that serves it.
    open: Option<(u64, Task)>,
    /// `None` unless the socket is to be kept open.
    checks: Option<Interval>,
    has_warned: bool,
}

impl Control {
    pub fn new(state: StateDir) -> Self {
        let calls = mpsc::channel(MAX_CLIENTS);
        Self { state, calls, open: None, checks: None, has_warned: false }
    }

    /// The next request. Meanwhile it opens the socket again, if that has been removed or another
    /// daemon that took its path has exited. It can be cancelled without losing a request.
    pub async fn next(&mut self) -> Call {
        loop {
            tokio::select! {
                Some(call) = self.calls.1.recv() => return call,
                Some(_) = async { Some(self.checks.as_mut()?.tick().await) } => {
                    if !self.is_ours() && !self.is_served() {
                        self.open();
                    }
                }
            }
        }
    }

    /// Whether any daemon listens at the socket's path.
    pub fn is_served(&self) -> bool {
        let connect = |path: &Path| {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            // A daemon that is stopped would otherwise block us once its backlog is full.
            socket.set_nonblocking(true)?;
            socket.connect(&SockAddr::unix(path)?)
        };
        let refusal = with_short_path(&self.state.control_socket(), connect).err();
        refusal.is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub fn is_ours(&self) -> bool {
        let at_path = fs::symlink_metadata(self.state.control_socket()).ok();
        at_path.zip(self.open.as_ref()).is_some_and(|(file, (inode, _))| file.ino() == *inode)
    }

    /// Takes the socket's path, from another daemon if need be. One that cannot still serves DNS.
    pub fn open(&mut self) {
        self.checks.get_or_insert_with(|| {
            let mut checks = interval(CHECK_INTERVAL);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            checks
        });
        if self.is_ours() {
            return;
        }
        match self.state.create().and_then(|()| listen(&self.state.control_socket())) {
            Ok((listener, inode)) => {
                self.open = Some((inode, Task::spawn(serve(listener, self.calls.0.clone()))));
                self.has_warned = false;
            }
            Err(_) if self.has_warned => {}
            Err(error) => {
                self.has_warned = true;
                log::warning!(
                    "cannot write to the state directory {}: {error}; serving without `unloop status`. \
                     Name another with --state-dir or UNLOOP_STATE_DIR",
                    self.state.path().display()
                );
            }
        }
    }

    /// Takes no more requests, and ends the connections of those not yet answered.
    pub fn close(&mut self) {
        *self = Self::new(self.state.clone());
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if self.is_ours() {
            let _ = fs::remove_file(self.state.control_socket());
        }
    }
}

/// The socket gets its path by a rename, so that a daemon that it replaces is never seen missing.
fn listen(path: &Path) -> io::Result<(UnixListener, u64)> {
    let new = path.with_extension(format!("{:08x}", rand::random::<u32>()));
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_short_path(&new, |path| socket.bind(&SockAddr::unix(path)?))?;
    let publish = || {
        // The mode is set before `listen`, so nobody else can connect in between.
        fs::set_permissions(&new, fs::Permissions::from_mode(0o600))?;
        socket.listen(MAX_CLIENTS as i32)?;
        socket.set_nonblocking(true)?;
        let inode = fs::symlink_metadata(&new)?.ino();
        fs::rename(&new, path).map(|()| inode)
    };
    let inode = publish().inspect_err(|_| _ = fs::remove_file(&new))?;
    Ok((UnixListener::from_std(socket.into())?, inode))
}

async fn serve(listener: UnixListener, daemon: mpsc::Sender<Call>) {
    let clients = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = clients.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = tokio::spawn(timeout(TIMEOUT, read(stream, permit, daemon.clone())))
            }
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn read(
    mut stream: UnixStream,
    _permit: OwnedSemaphorePermit,
    daemon: mpsc::Sender<Call>,
) -> Option<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_REQUEST)).read_line(&mut line).await.ok()?;
    let request = Request::parse(line.strip_suffix('\n')?)?;
    daemon.send(Call { request, stream, _permit }).await.ok()
}
