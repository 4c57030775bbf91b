//! Following the addresses of an upstream that is given by host name.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::dns::lookup;
use crate::support::log;
use crate::support::task::Task;

const REFRESH: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// A name, and the servers to ask for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HostQuestion {
    pub host: String,
    pub resolvers: Vec<SocketAddr>,
}

pub struct HostAddresses {
    known: Arc<Mutex<Known>>,
    _task: Task,
}

/// The addresses are the last that were found, even if the latest lookup failed.
#[derive(Clone, Default, PartialEq)]
pub struct Known {
    pub addresses: Vec<IpAddr>,
    pub problem: Option<String>,
}

impl HostAddresses {
    /// `addresses` stand until a lookup succeeds.
    pub fn follow(question: HostQuestion, addresses: Vec<IpAddr>, changed: Arc<Notify>) -> Self {
        let known = Arc::new(Mutex::new(Known { addresses, problem: None }));
        Self { _task: Task::spawn(keep_resolved(question, known.clone(), changed)), known }
    }

    pub fn known(&self) -> Known {
        self.known.lock().clone()
    }
}

async fn keep_resolved(question: HostQuestion, known: Arc<Mutex<Known>>, changed: Arc<Notify>) {
    let (mut retry, groups) = (FIRST_RETRY, Vec::from_iter(question.resolvers.chunks(1)));
    loop {
        let before = known.lock().clone();
        let (after, pause) = match lookup::addresses(&question.host, &groups).await {
            Ok(mut addresses) => {
                // Servers rotate their answers, which is no change.
                addresses.sort_unstable();
                retry = FIRST_RETRY;
                (Known { addresses, problem: None }, REFRESH)
            }
            Err(error) => {
                if before.problem.is_none() {
                    log::warning!("plugin/forward: {error}");
                }
                let pause = retry;
                retry = (2 * retry).min(LAST_RETRY);
                (Known { problem: Some(error.to_string()), ..before.clone() }, pause)
            }
        };
        if after != before {
            *known.lock() = after;
            changed.notify_one();
        }
        tokio::time::sleep(pause).await;
    }
}
