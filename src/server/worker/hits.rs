//! Counting queries that the kernel has already answered from the cache.

use std::sync::Arc;

use super::WorkerPool;
use super::state::WorkerState;
use crate::chain::{Client, Listener};
use crate::dns::wire::Query;

pub struct Hits {
    listener: Arc<Listener>,
    /// Each with the length of its query.
    clients: Vec<(Client, usize)>,
    queries: Vec<u8>,
}

impl Hits {
    pub fn on(listener: Arc<Listener>) -> Self {
        Self { listener, clients: Vec::new(), queries: Vec::new() }
    }

    pub fn push(&mut self, client: Client, query: &[u8]) {
        self.clients.push((client, query.len()));
        self.queries.extend_from_slice(query);
    }

    fn count(&self, state: &mut WorkerState) {
        let mut rest = self.queries.as_slice();
        for (client, length) in &self.clients {
            if let Some(Ok(mut query)) = rest.split_off(..*length).map(Query::parse) {
                state.count_hit(&self.listener, &mut query, client);
            }
        }
    }
}

impl WorkerPool {
    /// Has one of the workers run the hits through their chains, and waits for it.
    pub async fn count(&self, hits: Hits) {
        let (send, done) = tokio::sync::oneshot::channel();
        let job = move |state: &mut WorkerState, _| {
            hits.count(state);
            let _ = send.send(());
        };
        self.command(rand::random_range(0..self.len()), super::Command::Run(Box::new(job)));
        let _ = done.await;
    }
}
