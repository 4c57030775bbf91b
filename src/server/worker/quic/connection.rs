//! The streams of one QUIC connection, each with a query and its reply.

use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use quinn::{Connection, ConnectionError, RecvStream, SendStream, VarInt};
use tokio::sync::{Semaphore, watch};

use crate::dns::wire::{OptionCode, Query};
use crate::server::worker::Release;
use crate::server::worker::streams::{Stage, Stall, Stream, Streams, Tasks};
use crate::server::worker::tcp::CLOSING_GRACE;
use crate::support::metrics::{Counter, Family};

/// quinn remembers each part of a stream that came out of order.
const BYTES_PER_CHUNK: usize = 32;
/// Packets that cross our close get it again for this long. A reset would hide its code and reason.
const LINGER: Duration = Duration::from_millis(250);

static RESPONSES: Family<Counter> = Family::counter(
    "coredns_dns_quic_responses_total",
    "Queries answered over QUIC, and connections closed for an error, by their DoQ code.",
    &["server", "status"],
);

#[derive(Clone, Copy)]
enum Code {
    NoError = 0,
    InternalError = 1,
    ProtocolError = 2,
}

impl Code {
    fn number(self) -> VarInt {
        (self as u8).into()
    }

    fn count(self, streams: &Streams) {
        streams.count(&RESPONSES, &format!("{:#x}", self as u8));
    }
}

enum ReadError {
    Cancelled,
    Protocol(&'static str),
}

pub async fn serve(
    connection: Connection,
    streams: Streams,
    pool: Option<Rc<Semaphore>>,
    fixed_bytes: usize,
    closing: watch::Receiver<Release>,
) {
    let tasks = Tasks::default();
    let mut accepting = Box::pin(connection.accept_bi());
    let first_wait = streams.timeouts().idle;
    let outcome = streams
        .run(closing, fixed_bytes, first_wait, &tasks, &mut |context, stage| {
            // QUIC cannot ask a client to stop, so a busy one is served for a while longer.
            while !matches!(stage, Stage::Ending { since } if since.elapsed() > CLOSING_GRACE) {
                match accepting.poll_unpin(context) {
                    Poll::Ready(Ok((send, receive))) => {
                        let (stream, pool) = (streams.open(), pool.clone());
                        tasks.spawn(Box::pin(answer(
                            connection.clone(),
                            stream,
                            send,
                            receive,
                            pool,
                        )));
                        accepting.set(connection.accept_bi());
                    }
                    Poll::Ready(Err(_)) => return Poll::Ready(()),
                    Poll::Pending => break,
                }
            }
            match stage {
                Stage::Ending { .. } if streams.is_empty() => Poll::Ready(()),
                Stage::Ending { .. } | Stage::Open => Poll::Pending,
            }
        })
        .await;
    match outcome {
        Ok(()) => connection.close(Code::NoError.number(), b""),
        Err(Stall::Sending) => {
            fail(&connection, &streams, Code::ProtocolError, "a query took too long")
        }
        Err(Stall::Reading) => {
            fail(&connection, &streams, Code::InternalError, "a reply was not read")
        }
    }
    if connection.close_reason() == Some(ConnectionError::LocallyClosed) {
        tokio::time::sleep(LINGER).await;
    }
}

fn fail(connection: &Connection, streams: &Streams, code: Code, reason: &str) {
    if connection.close_reason().is_none() {
        code.count(streams);
        connection.close(code.number(), reason.as_bytes());
    }
}

async fn answer(
    connection: Connection,
    stream: Stream,
    mut send: SendStream,
    receive: RecvStream,
    pool: Option<Rc<Semaphore>>,
) {
    let packet = match read_query(&stream, receive).await.and_then(validated) {
        Ok(packet) => packet,
        Err(ReadError::Protocol(reason)) => {
            return fail(&connection, &stream.streams, Code::ProtocolError, reason);
        }
        Err(ReadError::Cancelled) => {
            let _ = send.reset(Code::NoError.number());
            return;
        }
    };
    stream.hold();
    let resolving = async {
        let _permit = match &pool {
            Some(pool) => pool.acquire().await.ok(),
            None => None,
        };
        stream.resolve(packet).await
    };
    let reply = tokio::select! {
        biased;
        reply = resolving => reply,
        // The client has cancelled the query.
        _ = send.stopped() => return,
    };
    Code::NoError.count(&stream.streams);
    let Some(reply) = reply else {
        let _ = send.reset(Code::InternalError.number());
        return;
    };
    let framed = [&(reply.len() as u16).to_be_bytes(), &reply[..]].concat();
    drop(reply);
    if send.write_chunk(framed.into()).await.is_ok() && send.finish().is_ok() {
        // quinn holds the reply until the client has acknowledged it.
        let _ = send.stopped().await;
    }
}

/// Takes the parts as they come, because those that wait in quinn for a gap could not be counted.
async fn read_query(stream: &Stream, mut receive: RecvStream) -> Result<Vec<u8>, ReadError> {
    let (mut framed, mut received, mut chunks) = (Vec::new(), 0, 0);
    loop {
        let chunk =
            receive.read_chunk(usize::MAX, false).await.map_err(|_| ReadError::Cancelled)?;
        let chunk = chunk.ok_or(ReadError::Protocol("a stream ended within its query"))?;
        let (start, end) = (chunk.offset as usize, chunk.offset as usize + chunk.bytes.len());
        if end > 2 + usize::from(u16::MAX) {
            return Err(ReadError::Protocol("a stream holds more than one query"));
        }
        framed.resize(framed.len().max(end), 0);
        framed[start..end].copy_from_slice(&chunk.bytes);
        (received, chunks) = (received + chunk.bytes.len(), chunks + 1);
        stream.note_size(framed.capacity() + chunks * BYTES_PER_CHUNK);
        if received == framed.len()
            && let Some((length, query)) = framed.split_first_chunk()
        {
            match query.len().cmp(&u16::from_be_bytes(*length).into()) {
                std::cmp::Ordering::Less => {}
                std::cmp::Ordering::Equal => return Ok(query.to_vec()),
                std::cmp::Ordering::Greater => {
                    return Err(ReadError::Protocol("a stream holds more than one query"));
                }
            }
        }
    }
}

/// Refuses what RFC 9250 section 4.3.3 calls a protocol error, and whatever is not a query.
fn validated(packet: Vec<u8>) -> Result<Vec<u8>, ReadError> {
    let fault = match Query::parse(&packet) {
        Err(_) => Some("a message is not a well-formed query"),
        Ok(query) if query.id() != 0 => Some("a query's ID is not 0"),
        Ok(query)
            if query.edns.is_some_and(|it| it.option(OptionCode::TCP_KEEPALIVE).is_some()) =>
        {
            Some("a query has the edns-tcp-keepalive option")
        }
        Ok(_) => None,
    };
    fault.map_or(Ok(packet), |reason| Err(ReadError::Protocol(reason)))
}
