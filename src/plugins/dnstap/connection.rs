//! Keeping collectors connected, and writing to them in Frame Streams. It runs on the control thread.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::endpoint::{Endpoint, Security, Socket, Stream};
use super::sink::{Queue, Sink};
use crate::support::log;

const CONTENT_TYPE: &[u8] = b"protobuf:dnstap.Dnstap";
const CONTENT_TYPE_FIELD: u32 = 1;
const ACCEPT: u32 = 1;
const START: u32 = 2;
const READY: u32 = 4;
const MAX_CONTROL_FRAME: usize = 512;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// For a collector to take the next [`CHUNK`].
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK: usize = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Lets messages gather, so that a busy server does not write each by itself.
const WRITE_PAUSE: Duration = Duration::from_millis(2);
/// Each has a queue of its own.
const MAX_COLLECTORS: usize = 16;

/// Never ends. Messages for a collector that is to be dialled are kept from this call on.
pub fn run(endpoint: Endpoint, security: Security, sink: Arc<Sink>) -> impl Future<Output = ()> {
    let queue = (!endpoint.listens).then(|| sink.subscribe());
    async move {
        let link = Link { endpoint, security, sink };
        tokio::join!(link.keep_up(queue), link.sink.report_drops());
    }
}

struct Link {
    endpoint: Endpoint,
    security: Security,
    sink: Arc<Sink>,
}

impl Link {
    async fn keep_up(&self, queue: Option<Queue>) {
        let mut last_error = None;
        loop {
            let Err(error) = match &queue {
                Some(queue) => self.dial(queue, &mut last_error).await,
                None => self.listen(&mut last_error).await,
            };
            let error = error.to_string();
            if last_error.as_ref() != Some(&error) {
                log::warning!("plugin/dnstap: {}: {error}; trying again", self.sink.name);
            }
            last_error = Some(error);
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn dial(&self, queue: &Queue, last_error: &mut Option<String>) -> io::Result<Infallible> {
        let stream = self.open(timeout(CONNECT_TIMEOUT, self.endpoint.connect()).await??).await?;
        log::info!("plugin/dnstap: connected to {}", self.sink.name);
        *last_error = None;
        write_all_of(queue, stream).await
    }

    async fn listen(&self, last_error: &mut Option<String>) -> io::Result<Infallible> {
        let (listener, mut collectors) = (self.endpoint.listen().await?, FuturesUnordered::new());
        log::info!("plugin/dnstap: listening on {}", self.sink.name);
        *last_error = None;
        loop {
            tokio::select! {
                accepted = listener.accept(), if collectors.len() < MAX_COLLECTORS => match accepted {
                    Ok(socket) => collectors.push(self.serve(socket)),
                    Err(_) => sleep(RETRY_PAUSE).await,
                },
                Some(Err(error)) = collectors.next() => {
                    log::debug!("plugin/dnstap: a collector has left {}: {error}", self.sink.name);
                }
            }
        }
    }

    async fn serve(&self, socket: Socket) -> io::Result<Infallible> {
        let stream = self.open(socket).await?;
        write_all_of(&self.sink.subscribe(), stream).await
    }

    /// Does the handshakes. Whichever side has connected, the writer speaks first.
    async fn open(&self, socket: Socket) -> io::Result<Box<dyn Stream>> {
        let handshakes = async {
            let mut stream = self.endpoint.secure(socket, &self.security).await?;
            write(&mut stream, &control_frame(READY)).await?;
            expect_accept(&mut stream).await?;
            Ok(stream)
        };
        timeout(CONNECT_TIMEOUT, handshakes).await?
    }
}

/// It starts with a zero where a data frame has its length.
fn control_frame(kind: u32) -> Vec<u8> {
    let fields = [kind, CONTENT_TYPE_FIELD, CONTENT_TYPE.len() as u32].map(u32::to_be_bytes);
    let length = (size_of_val(&fields) + CONTENT_TYPE.len()) as u32;
    [&[0; 4], &length.to_be_bytes()[..], fields.as_flattened(), CONTENT_TYPE].concat()
}

async fn expect_accept(stream: &mut Box<dyn Stream>) -> io::Result<()> {
    let (escape, length) = (stream.read_u32().await?, stream.read_u32().await? as usize);
    if escape == 0 && length <= MAX_CONTROL_FRAME {
        let mut frame = vec![0; length];
        stream.read_exact(&mut frame).await?;
        if frame.starts_with(&ACCEPT.to_be_bytes()) {
            return Ok(());
        }
    }
    Err(io::Error::other("the other side is not a dnstap collector"))
}

async fn write(stream: &mut Box<dyn Stream>, bytes: &[u8]) -> io::Result<()> {
    for chunk in bytes.chunks(CHUNK) {
        timeout(WRITE_TIMEOUT, stream.write_all(chunk)).await??;
    }
    timeout(WRITE_TIMEOUT, stream.flush()).await?
}

async fn write_all_of(queue: &Queue, mut stream: Box<dyn Stream>) -> io::Result<Infallible> {
    write(&mut stream, &control_frame(START)).await?;
    loop {
        let batch = tokio::select! {
            biased;
            // A collector has nothing more to say, so this is its end.
            _ = stream.read_u8() => return Err(io::Error::other("the collector closed the connection")),
            batch = queue.take() => batch,
        };
        write(&mut stream, &batch.frames).await.inspect_err(|_| queue.count_as_dropped(&batch))?;
        sleep(WRITE_PAUSE).await;
    }
}
