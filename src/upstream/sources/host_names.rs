//! Following the addresses of an upstream that is given by host name.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::dns::resolve::{self, Destination, Resolved};
use crate::dns::wire::Name;
use crate::support::log;
use crate::support::task::Task;

/// A name is looked up again when its TTL ends, within these bounds.
const MIN_REFRESH: Duration = Duration::from_secs(5);
const MAX_REFRESH: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HostQuestion {
    pub host: String,
    pub candidates: Vec<(Name, Destination)>,
}

pub struct HostAddresses {
    state: Arc<Mutex<HostState>>,
    _task: Task,
}

/// The addresses are the last that were found, even if the latest lookup failed.
#[derive(Clone, Default, PartialEq)]
pub struct HostState {
    pub addresses: Vec<IpAddr>,
    pub problem: Option<String>,
}

impl HostAddresses {
    /// `addresses` are used until a lookup succeeds.
    pub fn follow(question: HostQuestion, addresses: Vec<IpAddr>, changed: Arc<Notify>) -> Self {
        let state = Arc::new(Mutex::new(HostState { addresses, problem: None }));
        Self { _task: Task::spawn(keep_resolved(question, state.clone(), changed)), state }
    }

    pub fn state(&self) -> HostState {
        self.state.lock().clone()
    }
}

async fn keep_resolved(question: HostQuestion, state: Arc<Mutex<HostState>>, changed: Arc<Notify>) {
    let mut retry = FIRST_RETRY;
    loop {
        let before = state.lock().clone();
        let (after, pause) = match resolve::search(&question.candidates, search_goes_on).await {
            Ok(Resolved { mut addresses, expires }) => {
                // Servers rotate their answers, which is no change.
                addresses.sort_unstable();
                retry = FIRST_RETRY;
                let ttl = expires.map_or(MAX_REFRESH, |end| end.duration_since(Instant::now()));
                (HostState { addresses, problem: None }, ttl.clamp(MIN_REFRESH, MAX_REFRESH))
            }
            Err(error) => {
                if before.problem.is_none() {
                    log::warning!("plugin/forward: {error}");
                }
                let pause = retry;
                retry = (2 * retry).min(LONGEST_RETRY);
                (HostState { problem: Some(error.to_string()), ..before.clone() }, pause)
            }
        };
        if after != before {
            *state.lock() = after;
            changed.notify_one();
        }
        tokio::time::sleep(pause).await;
    }
}

/// A failure ends the search, so that an outage cannot swap the host for one of a longer name. The
/// exception is a name of one label, which many servers refuse.
fn search_goes_on(name: &Name, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || name.as_ref().labels().count() == 1
}
