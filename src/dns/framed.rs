//! DNS messages on a byte stream, each after its two-byte length (RFC 7766).

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Most connections carry one small message, so the buffers start small and grow with use.
const MIN_READ: usize = 1024;
const MAX_READ_AHEAD: usize = 16 << 10;
/// An emptied write buffer shrinks to this size.
const MAX_IDLE_WRITE: usize = 64 << 10;

/// A stream with its buffers. Many messages move in each system call.
pub struct Framed<S> {
    stream: S,
    input: Vec<u8>,
    /// The part of `input` that has been read but not yet taken.
    unread: std::ops::Range<usize>,
    output: Vec<u8>,
    written: usize,
    needs_flush: bool,
}

/// Appends the message that `parts` make up, of at most 65,535 bytes, with its length prefix.
/// Returns the copy so that the caller can patch it.
#[inline]
pub fn append<'a>(frames: &'a mut Vec<u8>, parts: &[&[u8]]) -> &'a mut [u8] {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let length = u16::try_from(len).unwrap_or(u16::MAX);
    let start = frames.len() + 2;
    frames.reserve(2 + len);
    frames.extend_from_slice(&length.to_be_bytes());
    parts.iter().for_each(|part| frames.extend_from_slice(part));
    frames.truncate(start + usize::from(length));
    &mut frames[start..]
}

impl<S: AsyncRead + AsyncWrite + Unpin> Framed<S> {
    pub fn new(stream: S) -> Self {
        let (input, output) = Default::default();
        Self { stream, input, unread: 0..0, output, written: 0, needs_flush: false }
    }

    /// The next message that has arrived whole.
    pub fn next_message(&mut self) -> Option<&[u8]> {
        self.has_message().then(|| {
            let end = self.unread.start + self.next_frame_len();
            let start = std::mem::replace(&mut self.unread.start, end);
            &self.input[start + 2..end]
        })
    }

    pub fn has_message(&self) -> bool {
        self.next_frame_len() <= self.unread.len()
    }

    fn next_frame_len(&self) -> usize {
        let prefix = self.input[self.unread.clone()].first_chunk();
        2 + prefix.map_or(0, |prefix| usize::from(u16::from_be_bytes(*prefix)))
    }

    /// Reads more, once every whole message has been taken. `false` is the end of the stream.
    pub fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let was_full = self.unread.end == self.input.len();
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        if was_full {
            let wanted = self.next_frame_len().max(MAX_READ_AHEAD);
            self.input.resize((2 * self.input.len()).clamp(MIN_READ, wanted), 0);
        }
        let mut room = ReadBuf::new(&mut self.input[self.unread.end..]);
        if Pin::new(&mut self.stream).poll_read(context, &mut room)?.is_pending() {
            // One large message must not cost its size for as long as the connection lasts.
            if self.unread.is_empty() && self.input.len() > MAX_READ_AHEAD {
                self.input = Vec::new();
            }
            return Poll::Pending;
        }
        self.unread.end += room.filled().len();
        Poll::Ready(Ok(!room.filled().is_empty()))
    }

    /// Queues the one message that `parts` make up.
    pub fn queue(&mut self, parts: &[&[u8]]) {
        append(&mut self.output, parts);
    }

    /// Queues what [`append`] has framed.
    pub fn queue_frames(&mut self, frames: &[u8]) {
        self.output.extend_from_slice(frames);
    }

    /// How many queued bytes have yet to be written.
    pub fn backlog(&self) -> usize {
        self.output.len() - self.written
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.backlog() > 0 {
            self.needs_flush = true;
            let rest = &self.output[self.written..];
            match Pin::new(&mut self.stream).poll_write(context, rest)? {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(count) => self.written += count,
                Poll::Pending => {
                    self.output.drain(..std::mem::take(&mut self.written));
                    return Poll::Pending;
                }
            }
        }
        self.written = 0;
        self.output.clear();
        self.output.shrink_to(MAX_IDLE_WRITE);
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// The memory that the buffers take.
    pub fn capacity(&self) -> usize {
        self.input.capacity() + self.output.capacity()
    }

    /// Whether the buffers are empty, but larger than they start.
    pub fn can_shrink(&self) -> bool {
        self.unread.is_empty() && self.output.is_empty() && self.capacity() > 2 * MIN_READ
    }

    pub fn shrink(&mut self) {
        if self.can_shrink() {
            (self.input, self.unread, self.output) = Default::default();
        }
    }

    pub fn into_inner(self) -> S {
        self.stream
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn messages_of_any_size_cross_a_pipe_of_any_width() {
        let messages = [0, 1, 1022, 30, 65_535, 16_382, 5].map(|len| vec![len as u8; len]);
        for width in [1, 7, 1024, 1 << 20] {
            let (near, far) = tokio::io::duplex(width);
            let (mut near, mut far) = (Framed::new(near), Framed::new(far));
            messages.iter().for_each(|message| near.queue(&[message]));
            let send = async move { poll_fn(|context| near.poll_flush(context)).await.unwrap() };
            let mut received = Vec::new();
            let receive = async {
                while poll_fn(|context| far.poll_fill(context)).await.unwrap() {
                    received.extend(std::iter::from_fn(|| far.next_message().map(<[u8]>::to_vec)));
                }
            };
            tokio::join!(send, receive);
            assert_eq!(received, messages);
        }
    }
}
