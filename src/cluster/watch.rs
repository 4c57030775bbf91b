//! Listing one kind of object, watching it from there, and starting over when that breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::core::Request;
use kube::core::params::{ListParams, WatchParams};
use serde::Deserialize;

use super::access::flatten;
use super::api_server::{REQUEST_PATIENCE, Refusal, within};
use super::connection::Connection;
use super::mirror::Writer;
use super::objects::{MetadataJson, Object};
use super::{ApiServer, Index, Selection};
use crate::log;

/// Bounds the memory of a list, which holds one page at a time.
const PAGE_SIZE: u32 = 250;
/// More than a page of the largest objects that etcd takes by default.
const MAX_MEBIBYTES: usize = 512;
/// The server ends each watch after a time in this range, and the next has fresh credentials.
const WATCH_SECONDS: std::ops::Range<u32> = 300..600;
/// A watch that lasts this long shows that the server works.
const STEADY: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(rename = "continue")]
    next: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event<T> {
    Added(T),
    Modified(T),
    Deleted(MetadataJson),
    Bookmark(MetadataJson),
    Error(Refusal),
}

pub struct Watcher<I: Index> {
    writer: Writer<I>,
    server: Arc<ApiServer>,
    collection: Request,
    labels: Option<String>,
    /// What is followed, in words.
    subject: String,
    /// The last event's version, where the next watch starts. Without it, a list comes first.
    version: Option<String>,
}

impl<I: Index> Watcher<I> {
    pub fn new(writer: Writer<I>, server: Arc<ApiServer>, selection: Selection) -> Self {
        let (group, plural) = (I::Object::GROUP_PATH, I::Object::PLURAL);
        let (path, subject) = match &selection.namespace {
            Some(name) => (format!("{group}/namespaces/{name}/{plural}"), format!("{plural} in {name}")),
            None => (format!("{group}/{plural}"), plural.to_owned()),
        };
        let collection = Request::new(path);
        Self { writer, server, collection, labels: selection.labels, subject, version: None }
    }

    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let mut watching_since = None;
            if let Err(error) = self.list_and_watch(&mut watching_since).await {
                // What answers next may have been restored from a backup. A watch from a version
                // that it has yet to reach would stay silent, so every failure leads to a list.
                self.version = None;
                self.writer.report(&self.subject, Some(format!("{error:#}")));
            }
            if watching_since.is_some_and(|start| start.elapsed() >= STEADY) {
                pause = FIRST_PAUSE;
            }
            // The jitter keeps a cluster's nodes from coming back all at once.
            tokio::time::sleep(rand::random_range(pause / 2..=pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn list_and_watch(&mut self, watching_since: &mut Option<Instant>) -> Result<()> {
        let mut connection = None;
        let version = match self.version.take() {
            Some(version) => version,
            None => {
                let listed = self.list(&mut connection).await;
                listed.with_context(|| format!("cannot list {}", self.subject))?
            }
        };
        match self.watch(&mut connection, version, watching_since).await {
            // This is routine, and the next list mends it.
            Err(error) if error.downcast_ref().is_some_and(Refusal::is_expiry) => {
                log::debug!("plugin/kubernetes: listing {} anew: {error}", self.subject);
                self.version = None;
                Ok(())
            }
            ended => ended.with_context(|| format!("cannot watch {}", self.subject)),
        }
    }

    /// Returns the version of the list.
    async fn list(&mut self, connection: &mut Option<Connection>) -> Result<String> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = self.labels.clone();
        params.field_selector = I::Object::FIELDS.map(str::to_owned);
        self.writer.begin_list();
        loop {
            let request = self.collection.list(&params)?;
            let mut body = self.server.get(connection, request.uri()).await?;
            let mut bytes = Vec::new();
            within(REQUEST_PATIENCE, async {
                while read_more(&mut body, &mut bytes).await? {}
                Ok(())
            })
            .await?;
            let page: Page<_> = serde_json::from_slice(&bytes).context("the reply is no list")?;
            page.items.into_iter().flatten().for_each(|object| self.writer.put(object));
            params.continue_token = page.metadata.next.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.writer.end_list();
                return Ok(page.metadata.resource_version);
            }
        }
    }

    async fn watch(
        &mut self,
        connection: &mut Option<Connection>,
        version: String,
        watching_since: &mut Option<Instant>,
    ) -> Result<()> {
        let seconds = rand::random_range(WATCH_SECONDS);
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector = self.labels.clone();
        params.field_selector = I::Object::FIELDS.map(str::to_owned);
        let request = self.collection.watch(&params, &version)?;
        let body = self.server.get(connection, request.uri()).await?;
        log::debug!("plugin/kubernetes: watching {} from version {version}", self.subject);
        *watching_since = Some(Instant::now());
        self.writer.report(&self.subject, None);
        // A proxy may answer pings for a server that has gone.
        let patience = Duration::from_secs(seconds.into()) + REQUEST_PATIENCE;
        within(patience, self.apply_events(body)).await
    }

    async fn apply_events(&mut self, mut body: Incoming) -> Result<()> {
        let mut pending = Vec::new();
        loop {
            let searched = pending.len();
            if !read_more(&mut body, &mut pending).await? {
                return Ok(());
            }
            let Some(last) = pending[searched..].iter().rposition(|&byte| byte == b'\n') else {
                continue;
            };
            let whole_lines = searched + last + 1;
            for event in serde_json::Deserializer::from_slice(&pending[..whole_lines]).into_iter() {
                self.apply(event.context("the reply is no event")?)?;
            }
            pending.drain(..whole_lines);
        }
    }

    fn apply(&mut self, event: Event<<I::Object as Object>::Json>) -> Result<(), Refusal> {
        let version = match event {
            Event::Added(object) | Event::Modified(object) => {
                let metadata = I::Object::metadata(&object);
                I::observe_change(metadata);
                let version = metadata.resource_version.clone();
                self.writer.put(object);
                version
            }
            Event::Deleted(MetadataJson { metadata }) => {
                self.writer.delete(&metadata);
                metadata.resource_version
            }
            Event::Bookmark(MetadataJson { metadata }) => metadata.resource_version,
            Event::Error(refusal) => return Err(refusal),
        };
        self.version = Some(version);
        Ok(())
    }
}

/// Appends the next part of a body. False at its end.
async fn read_more(body: &mut Incoming, bytes: &mut Vec<u8>) -> Result<bool> {
    let frame = body.frame().await.transpose().map_err(|error| {
        log::debug!("plugin/kubernetes: {}", flatten(error));
        anyhow!("the connection was cut or went silent")
    })?;
    if let Some(data) = frame.as_ref().and_then(|frame| frame.data_ref()) {
        bytes.extend_from_slice(data);
        let is_within_limit = bytes.len() <= MAX_MEBIBYTES << 20;
        ensure!(is_within_limit, "a page or an event is over the limit of {MAX_MEBIBYTES} MiB");
    }
    Ok(frame.is_some())
}
