//! Listing one kind of object, watching it from there, and starting over when that breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::client::Body;
use kube::core::Request;
use kube::core::params::{ListParams, WatchParams};
use serde::Deserialize;

use super::access::flatten;
use super::api_server::{REQUEST_TIMEOUT, within};
use super::client::ApiClient;
use super::objects::{Object, ObjectJson};
use super::reflector::Writer;
use super::refusal::Refusal;
use super::{ApiServer, Index, Selection};
use crate::support::log;

/// Bounds the memory of a list, which holds one page at a time.
const PAGE_SIZE: u32 = 250;
/// More than a page of the largest objects that etcd takes by default.
const MAX_MEBIBYTES: usize = 512;
/// The server ends each watch after a time in this range, and the next has fresh credentials.
const WATCH_SECONDS: std::ops::Range<u32> = 300..600;
/// A watch that lasts this long shows that the server works.
const STABLE_WATCH: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// After this long, refusals lead to a new list: they may come from a proxy whose server is being
/// restored from a backup.
const MAX_REFUSED: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<ObjectJson>>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event {
    Added(ObjectJson),
    Modified(ObjectJson),
    Deleted(ObjectJson),
    Bookmark(ObjectJson),
    Error(Refusal),
}

/// Where the next request starts.
enum Position {
    FirstPage,
    /// With the `continue` token of the page before.
    LaterPage(String),
    /// With the version of the list, or of the last event.
    Watch(String),
}

pub struct ListWatch<I: Index> {
    writer: Writer<I>,
    server: Arc<ApiServer>,
    collection: Request,
    labels: Option<String>,
    fields: Option<String>,
    /// What is watched, for messages, such as `services in shop`.
    subject: String,
    position: Position,
    /// Since when every request from `position` has been refused.
    refused_since: Option<Instant>,
}

impl<I: Index> ListWatch<I> {
    pub fn new(writer: Writer<I>, server: Arc<ApiServer>, selection: Selection) -> Self {
        let (group, plural) = (I::Object::GROUP_PATH, I::Object::PLURAL);
        let (path, subject) = match &selection.namespace {
            Some(name) => {
                (format!("{group}/namespaces/{name}/{plural}"), format!("{plural} in {name}"))
            }
            None => (format!("{group}/{plural}"), plural.to_owned()),
        };
        let collection = Request::new(path);
        let (labels, position) = (selection.labels, Position::FirstPage);
        let named = selection.name.map(|name| format!("metadata.name={name}"));
        let fields = named.or_else(|| I::Object::FIELDS.map(str::to_owned));
        Self { writer, server, collection, labels, fields, subject, position, refused_since: None }
    }

    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let mut watching_since = None;
            let ended = self.list_and_watch(&mut watching_since).await;
            if watching_since.is_some_and(|start| start.elapsed() >= STABLE_WATCH) {
                pause = FIRST_PAUSE;
                self.refused_since = None;
            }
            if let Err(error) = ended {
                let refused_for = self.refused_since.get_or_insert_with(Instant::now).elapsed();
                if !may_resume(&error, refused_for) {
                    self.move_to(Position::FirstPage);
                }
                self.writer.report(&self.subject, Some(format!("{error:#}")));
            }
            // The jitter keeps a cluster's nodes from coming back all at once.
            tokio::time::sleep(rand::random_range(pause / 2..=pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn move_to(&mut self, position: Position) {
        (self.position, self.refused_since) = (position, None);
    }

    async fn list_and_watch(&mut self, watching_since: &mut Option<Instant>) -> Result<()> {
        let verb = if matches!(self.position, Position::Watch(_)) { "watch" } else { "list" };
        let client = self.server.client().await;
        let client = client.with_context(|| format!("cannot {verb} {}", self.subject))?;
        let version = loop {
            let token = match &self.position {
                Position::FirstPage => None,
                Position::LaterPage(token) => Some(token.clone()),
                Position::Watch(version) => break version.clone(),
            };
            let listed = self.list_page(&client, token).await;
            self.move_to(listed.with_context(|| format!("cannot list {}", self.subject))?);
        };
        match self.watch(&client, version, watching_since).await {
            // Versions expire routinely, so this is no cause for a warning.
            Err(error) if error.downcast_ref().is_some_and(Refusal::is_unknown_version) => {
                log::debug!("plugin/kubernetes: listing {} anew: {error}", self.subject);
                self.move_to(Position::FirstPage);
                Ok(())
            }
            ended => ended.with_context(|| format!("cannot watch {}", self.subject)),
        }
    }

    /// Reads one page of a list, and returns where the next request starts.
    async fn list_page(&mut self, client: &ApiClient, token: Option<String>) -> Result<Position> {
        if token.is_none() {
            self.writer.begin_list();
        }
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = self.labels.clone();
        params.field_selector = self.fields.clone();
        params.continue_token = token;
        let request = self.collection.list(&params)?;
        let mut body = self.server.get(client, request).await?;
        let mut bytes = Vec::new();
        within(REQUEST_TIMEOUT, async {
            while read_more(&mut body, &mut bytes).await? {}
            Ok(())
        })
        .await?;
        let page: Page = serde_json::from_slice(&bytes).context("the reply is no list")?;
        let version = page.metadata.resource_version.context("the list has no version")?;
        page.items.into_iter().flatten().for_each(|object| self.writer.put(object));
        if let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) {
            return Ok(Position::LaterPage(token));
        }
        self.writer.end_list();
        Ok(Position::Watch(version))
    }

    async fn watch(
        &mut self,
        client: &ApiClient,
        version: String,
        watching_since: &mut Option<Instant>,
    ) -> Result<()> {
        let seconds = rand::random_range(WATCH_SECONDS);
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector = self.labels.clone();
        params.field_selector = self.fields.clone();
        let request = self.collection.watch(&params, &version)?;
        let body = self.server.get(client, request).await?;
        log::debug!("plugin/kubernetes: watching {} from version {version}", self.subject);
        *watching_since = Some(Instant::now());
        self.writer.report(&self.subject, None);
        // Pings are not enough: a proxy may answer them for a server that has gone.
        let timeout = Duration::from_secs(seconds.into()) + REQUEST_TIMEOUT;
        let ended = within(timeout, self.apply_events(body)).await;
        if let Err(error) = &ended
            && let Some(refusal) = error.downcast_ref::<Refusal>()
        {
            self.server.obey_retry_after(client, refusal);
        }
        ended
    }

    async fn apply_events(&mut self, mut body: Body) -> Result<()> {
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

    fn apply(&mut self, event: Event) -> Result<(), Refusal> {
        let version = match event {
            Event::Added(object) | Event::Modified(object) => {
                I::observe_change(&self.server.context.metrics, &object.metadata);
                let version = object.metadata.resource_version.clone();
                self.writer.put(object);
                version
            }
            Event::Deleted(ObjectJson { metadata, .. }) => {
                self.writer.delete(&metadata);
                metadata.resource_version
            }
            Event::Bookmark(ObjectJson { metadata, .. }) => metadata.resource_version,
            Event::Error(refusal) => return Err(refusal),
        };
        self.move_to(Position::Watch(version));
        Ok(())
    }
}

/// Whether to ask again from the same position, which spares a struggling server a whole list.
///
/// Never after a failed connection: what answers next may have been restored from a backup, and a
/// watch from a version that it has yet to reach would stay silent.
fn may_resume(error: &anyhow::Error, refused_for: Duration) -> bool {
    error.downcast_ref().is_some_and(|refusal: &Refusal| {
        !refusal.is_unknown_version() && (refusal.is_overload() || refused_for < MAX_REFUSED)
    })
}

/// Appends the next part of a body. False at its end.
async fn read_more(body: &mut Body, bytes: &mut Vec<u8>) -> Result<bool> {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_overload_is_waited_out_without_limit() {
        let resumes = |error| [Duration::ZERO, MAX_REFUSED].map(|time| may_resume(&error, time));
        let refusal = |code: u16| serde_json::from_value::<Refusal>(json!({"code": code})).unwrap();
        assert_eq!(resumes(refusal(429).into()), [true, true]);
        assert_eq!(resumes(refusal(503).into()), [true, false]);
        assert_eq!(resumes(anyhow!("no connection")), [false, false]);
    }
}
