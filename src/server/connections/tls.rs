//! A client's TLS stream, which reports what rustls holds for it.
//!
//! rustls does not tell the size of its buffers, so that is estimated from what goes in and out.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Account, Use};

/// The keys, the state and the smallest read buffer.
const SESSION_BYTES: usize = 10 << 10;
/// How much rustls may encrypt ahead of the socket.
const MAX_UNSENT: usize = 16 << 10;

pub struct TlsStream(tokio_rustls::server::TlsStream<MeteredSocket>);

pub async fn accept(
    config: Arc<ServerConfig>,
    socket: TcpStream,
    account: Arc<Account>,
) -> io::Result<TlsStream> {
    let socket = MeteredSocket { socket, account, undecrypted: 0, peak_undecrypted: 0, unsent: 0 };
    socket.report();
    let acceptor = TlsAcceptor::from(config);
    let accepting =
        acceptor.accept_with(socket, |session| session.set_buffer_limit(Some(MAX_UNSENT)));
    accepting.await.map(TlsStream)
}

impl TlsStream {
    pub fn is_http2(&self) -> bool {
        self.0.get_ref().1.alpn_protocol() == Some(b"h2")
    }
}

struct MeteredSocket {
    socket: TcpStream,
    account: Arc<Account>,
    /// Bytes read since rustls last returned plaintext. A partial handshake may hold 64 KiB.
    undecrypted: usize,
    /// The peak is reported, because a client can keep rustls from shrinking its buffer.
    peak_undecrypted: usize,
    unsent: usize,
}

impl MeteredSocket {
    fn report(&self) {
        // rustls holds input twice: as received, and decrypted or parsed.
        self.account.report(Use::Tls, SESSION_BYTES + 2 * self.peak_undecrypted + self.unsent);
    }

    fn note_write<T>(&mut self, outcome: Poll<T>) -> Poll<T> {
        let unsent = if outcome.is_pending() { MAX_UNSENT } else { 0 };
        if std::mem::replace(&mut self.unsent, unsent) != unsent {
            self.report();
        }
        outcome
    }
}

impl AsyncRead for MeteredSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.undecrypted += buffer.filled().len() - before;
        if self.undecrypted > self.peak_undecrypted {
            self.peak_undecrypted = self.undecrypted;
            self.report();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write_vectored(context, parts);
        self.note_write(outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        self.0.get_mut().0.undecrypted = 0;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
