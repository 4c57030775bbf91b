//! Running quinn's background work for a connection in that connection's own task.
//!
//! In a task of its own, it would keep a closed connection's memory for seconds, outside any limit.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Instant;
use std::{fmt, io};

use futures_util::future::{BoxFuture, LocalBoxFuture};
use parking_lot::Mutex;
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};

/// A runtime for quinn that keeps the future which it is asked to spawn.
#[derive(Default)]
pub struct Drivers(Mutex<Option<BoxFuture<'static, ()>>>);

impl Drivers {
    /// The driver of the endpoint or connection that has just been made.
    pub fn take(&self) -> Driver {
        Driver(self.0.lock().take())
    }
}

impl Runtime for Drivers {
    fn new_timer(&self, at: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(at)
    }

    fn spawn(&self, future: BoxFuture<'static, ()>) {
        *self.0.lock() = Some(future);
    }

    fn wrap_udp_socket(&self, socket: std::net::UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}

impl fmt::Debug for Drivers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Drivers")
    }
}

/// `None` once it has ended.
pub struct Driver(Option<BoxFuture<'static, ()>>);

impl Driver {
    pub fn spawn(self) {
        if let Some(future) = self.0 {
            tokio::spawn(future);
        }
    }

    /// Drives a connection for as long as `work` runs.
    pub async fn beside(mut self, mut work: LocalBoxFuture<'static, ()>) {
        poll_fn(|context| {
            self.poll(context);
            work.as_mut().poll(context)
        })
        .await;
        // That closes the connection, and one more poll tells the client.
        drop(work);
        self.poll(&mut Context::from_waker(Waker::noop()));
    }

    fn poll(&mut self, context: &mut Context<'_>) {
        self.0.take_if(|future| future.as_mut().poll(context).is_ready());
    }
}
