//! The control socket, over which `status` and `doctor` ask the daemon.
//!
//! A client sends `status` and a newline, and reads JSON until the connection ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::status::Status;
use crate::support::log;
use crate::support::state_dir::StateDir;
use crate::support::task::Task;

const REQUEST: &[u8] = b"status\n";
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 16;
const MAX_REPLY: u64 = 256 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The status of the daemon that uses this directory, or `None` if none is running.
pub fn ask_status(state: &StateDir) -> anyhow::Result<Option<Status>> {
    let path = state.control_socket();
    let mut stream = match with_short_path(&path, |path| UnixStream::connect(path)) {
        Ok(stream) => stream,
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
            ErrorKind::PermissionDenied => {
                anyhow::bail!("{} is another user's: use sudo", path.display())
            }
            _ => {
                return Err(error).with_context(|| format!("cannot connect to {}", path.display()));
            }
        },
    };
    let mut reply = Vec::new();
    let mut converse = || {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(REQUEST)?;
        (&stream).take(MAX_REPLY).read_to_end(&mut reply)
    };
    converse().with_context(|| format!("the daemon at {} does not answer", path.display()))?;
    serde_json::from_slice(&reply).map(Some).context("the daemon's reply cannot be read")
}

/// A socket's path may have about a hundred bytes. A longer one is reached through its directory.
fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(directory), Some(name)) if SockAddr::unix(path).is_err() => {
            let directory = File::open(directory)?;
            act(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}

pub(super) struct Control {
    pub requests: mpsc::Receiver<oneshot::Sender<Status>>,
    sender: mpsc::Sender<oneshot::Sender<Status>>,
    /// The socket's path and inode, and the task that serves it.
    open: Option<(PathBuf, u64, Task)>,
}

impl Control {
    pub fn new() -> Self {
        let (sender, requests) = mpsc::channel(MAX_CLIENTS);
        Self { requests, sender, open: None }
    }

    /// A daemon that cannot have a control socket still serves.
    pub fn open(&mut self, state: &StateDir) {
        let path = state.control_socket();
        if with_short_path(&path, |path| UnixStream::connect(path)).is_ok() {
            log::warning!(
                "another unloop uses {}; `status` now shows this one",
                state.path().display()
            );
        }
        match state.create().and_then(|()| listen(&path)) {
            Ok((listener, inode)) => {
                self.open = Some((path, inode, Task::spawn(serve(listener, self.sender.clone()))));
            }
            Err(error) => log::warning!(
                "cannot write to the state directory {}: {error}; serving without `unloop status`. \
                 Name another with --state-dir or UNLOOP_STATE_DIR",
                state.path().display()
            ),
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // Remove the path only if it is still our socket: a newer daemon may have replaced it.
        if let Some((path, inode, _)) = &self.open
            && fs::symlink_metadata(path).is_ok_and(|now| now.ino() == *inode)
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn listen(path: &Path) -> io::Result<(UnixListener, u64)> {
    let _ = fs::remove_file(path);
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_short_path(path, |path| socket.bind(&SockAddr::unix(path)?))?;
    // The mode is set before `listen`, so nobody else can connect in between.
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    socket.listen(MAX_CLIENTS as i32)?;
    socket.set_nonblocking(true)?;
    Ok((UnixListener::from_std(socket.into())?, fs::symlink_metadata(path)?.ino()))
}

async fn serve(listener: UnixListener, daemon: mpsc::Sender<oneshot::Sender<Status>>) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                Ok((stream, _)) => _ = clients.spawn(tokio::time::timeout(PATIENCE, answer(stream, daemon.clone()))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
        }
    }
}

async fn answer(
    mut stream: tokio::net::UnixStream,
    daemon: mpsc::Sender<oneshot::Sender<Status>>,
) -> anyhow::Result<()> {
    let mut request = [0; REQUEST.len()];
    stream.read_exact(&mut request).await?;
    anyhow::ensure!(request == REQUEST, "unknown request");
    let (sender, status) = oneshot::channel();
    daemon.send(sender).await?;
    Ok(stream.write_all(&serde_json::to_vec(&status.await?)?).await?)
}
