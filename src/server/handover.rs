//! Passing the listening sockets from a running daemon to the one that replaces it.
//!
//! They talk over the control socket, in messages of one byte. Releases must agree on these.
//!
//! ```text
//! successor                               predecessor
//!   loads its Corefile
//!   "replace\n"                  ──▶
//!                                ◀──      SOCKETS (with descriptors) …, then END; or REFUSED and why
//!   starts to serve them                  serves on, and does not reload
//!   SERVING; or REFUSED and why  ──▶
//!                                ◀──      LEAVING, and finishes its pending queries; or CANCELLED
//! ```
//!
//! Both read from the same sockets for a moment, so no query finds nobody there. If either process
//! dies at any step, the other goes on serving.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

use super::control::{self, Call, Request};
use crate::support::state_dir::StateDir;

/// How long a daemon waits for its successor to serve.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// A daemon may exit, or be replaced by another, while we wait for its sockets.
const MAX_TRIES: usize = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_REASON: usize = 4096;
const SOCKETS_PER_MESSAGE: usize = 64;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(SOCKETS_PER_MESSAGE));

const SOCKETS: u8 = b'S';
const END: u8 = b'E';
const REFUSED: u8 = b'R';
const SERVING: u8 = b'V';
const LEAVING: u8 = b'L';
const CANCELLED: u8 = b'C';

/// The daemon that is being replaced, as the new one sees it. Its methods block.
pub struct Predecessor {
    stream: UnixStream,
    pub is_override_lost: bool,
}

impl Predecessor {
    /// The daemon that uses this directory and its sockets, or `None` if none is running.
    pub fn connect(state: &StateDir) -> Result<Option<(Self, Vec<OwnedFd>)>> {
        let mut tries = 0;
        loop {
            tries += 1;
            match Self::try_connect(state) {
                Err(error) if tries < MAX_TRIES && has_hung_up(&error) => {
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome.context("cannot replace the running daemon"),
            }
        }
    }

    fn try_connect(state: &StateDir) -> Result<Option<(Self, Vec<OwnedFd>)>> {
        let Some(status) = control::ask_status(state)? else { return Ok(None) };
        ensure!(status.can_hand_over, "it is too old to hand over: stop it, and start this one");
        let Some(mut stream) = control::send(state, &Request::Replace, 2 * TIMEOUT)? else {
            return Ok(None);
        };
        let mut sockets = Vec::new();
        loop {
            match receive(&stream, &mut sockets)? {
                SOCKETS => {}
                END => {
                    return Ok(Some((
                        Self { stream, is_override_lost: status.override_lost },
                        sockets,
                    )));
                }
                REFUSED => {
                    let mut why = String::new();
                    (&mut stream).take(MAX_REASON as u64).read_to_string(&mut why)?;
                    bail!("{why}");
                }
                other => bail!("it sent the unknown message {other}"),
            }
        }
    }

    /// Says why we cannot take over, so that `unloop restart` can show it.
    pub fn refuse(&self, why: &anyhow::Error) {
        let _ = (&self.stream).write_all(&refusal(&format!("{why:#}")));
    }

    /// Says that we serve the sockets now. An error means that the old daemon stays, so we must not.
    pub fn dismiss(mut self) -> Result<()> {
        let mut reply = [0];
        // A daemon that has died says nothing, and then we are all that is left.
        let _ = self.stream.write_all(&[SERVING]);
        let _ = self.stream.read_exact(&mut reply);
        ensure!(reply != [CANCELLED], "the running daemon gave up waiting, and goes on serving");
        Ok(())
    }
}

fn refusal(why: &str) -> Vec<u8> {
    [REFUSED].into_iter().chain(why.bytes().take(MAX_REASON)).collect()
}

fn has_hung_up(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(BrokenPipe | ConnectionReset | UnexpectedEof))
        || error.downcast_ref::<serde_json::Error>().is_some_and(serde_json::Error::is_eof)
}

/// Reads one message, and adds its descriptors to `sockets`.
fn receive(stream: &UnixStream, sockets: &mut Vec<OwnedFd>) -> io::Result<u8> {
    let (mut message, mut space) = ([0], [MaybeUninit::uninit(); ANCILLARY_BYTES]);
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(stream, &mut [IoSliceMut::new(&mut message)], &mut ancillary, RecvFlags::empty())
    })?;
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    for part in ancillary.drain() {
        let RecvAncillaryMessage::ScmRights(descriptors) = part else { continue };
        for socket in descriptors {
            fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
            sockets.push(socket);
        }
    }
    if received.bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(message[0]) }
}

/// The daemon that has asked to replace this one.
pub struct Successor(pub Call);

impl Successor {
    pub fn pid(&self) -> Option<u32> {
        self.0.stream.peer_cred().ok()?.pid()?.try_into().ok()
    }

    pub async fn refuse(mut self, why: &str) {
        let _ = self.0.stream.write_all(&refusal(why)).await;
    }

    pub async fn send(&mut self, sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
        let stream = &mut self.0.stream;
        for some in sockets.chunks(SOCKETS_PER_MESSAGE) {
            let send = || {
                let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
                let mut ancillary = SendAncillaryBuffer::new(&mut space);
                ancillary.push(SendAncillaryMessage::ScmRights(some));
                let message = [IoSlice::new(&[SOCKETS])];
                Ok(sendmsg(&*stream, &message, &mut ancillary, SendFlags::empty())?)
            };
            stream.async_io(Interest::WRITABLE, send).await?;
        }
        stream.write_u8(END).await
    }

    pub async fn until_serving(&mut self) -> Result<()> {
        match tokio::time::timeout(TIMEOUT, self.0.stream.read_u8()).await {
            Ok(Ok(SERVING)) => Ok(()),
            Ok(Ok(REFUSED)) => {
                let (mut why, mut rest) =
                    (Vec::new(), (&mut self.0.stream).take(MAX_REASON as u64));
                let _ = tokio::time::timeout(TIMEOUT, rest.read_to_end(&mut why)).await;
                bail!("the new daemon cannot start: {}", String::from_utf8_lossy(&why))
            }
            Ok(_) => bail!("the new daemon ended before it served"),
            Err(_) => {
                let _ = self.0.stream.write_u8(CANCELLED).await;
                bail!("the new daemon did not serve within {TIMEOUT:?}")
            }
        }
    }

    /// Says that we stop serving. It fails if the successor has ended meanwhile.
    pub async fn confirm(&mut self) -> Result<()> {
        self.0.stream.write_u8(LEAVING).await.context("the new daemon ended as it began to serve")
    }
}
