//! What each path replies.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use ipnet::IpNet;
use parking_lot::Mutex;

use super::readiness::Ready;
use crate::support::metrics::{self, Registry};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
/// How old a metrics page may be and still go to another client.
const PAGE_REUSE: Duration = Duration::from_secs(1);
/// While older pages hold more than this, the newest is reused whatever its age.
const MAX_OLDER_PAGES: usize = 1 << 20;

/// The paths that one address serves.
#[derive(Default)]
pub struct ServedPaths {
    pub health: bool,
    pub ready: bool,
    pub metrics: bool,
    /// The few metrics to serve in place of the daemon's.
    pub registry: Option<Registry>,
    /// The networks that may connect. If there are none, all may.
    pub clients: Vec<IpNet>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

impl ServedPaths {
    pub fn admits(&self, client: IpAddr) -> bool {
        self.clients.is_empty() || self.clients.iter().any(|network| network.contains(&client))
    }

    /// A directive that asked for this address.
    pub fn directive(&self) -> &'static str {
        match self {
            Self { health: true, .. } => "health",
            Self { ready: true, .. } => "ready",
            _ => "prometheus",
        }
    }
}

/// The state behind the pages, which all addresses share and reloads keep.
#[derive(Default)]
pub struct Pages {
    pub ready: Ready,
    pub registry: Registry,
    pub metrics_being_sent: Mutex<PagesBeingSent>,
}

impl Pages {
    pub fn respond(&self, paths: &ServedPaths, path: &str) -> Response<Full<Bytes>> {
        let (status, media_type, body) = match path {
            "/health" if paths.health => (StatusCode::OK, PLAIN_TEXT, "OK".into()),
            "/ready" if paths.ready => match self.ready.why_not_ready() {
                None => (StatusCode::OK, PLAIN_TEXT, "OK".into()),
                Some(why_not_ready) => {
                    (StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, why_not_ready.into())
                }
            },
            "/metrics" if paths.metrics => {
                let own = paths.registry.as_ref().map(|it| metrics::render(it).into());
                (StatusCode::OK, metrics::CONTENT_TYPE, own.unwrap_or_else(|| self.metrics()))
            }
            _ => (StatusCode::NOT_FOUND, PLAIN_TEXT, "404 page not found\n".into()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        response
    }

    fn metrics(&self) -> Bytes {
        let page = self
            .metrics_being_sent
            .lock()
            .reuse_or_render(Instant::now(), || metrics::render(&self.registry));
        Bytes::from_owner(SharedPage(page))
    }
}

/// Each with the time when it was made, oldest first.
#[derive(Default)]
pub struct PagesBeingSent(Vec<(Instant, Weak<String>)>);

impl PagesBeingSent {
    /// Shares a page that is still on its way out, so that clients who never read cannot each hold
    /// a copy of a large one. A small page is gone at once, and so always fresh.
    fn reuse_or_render(&mut self, now: Instant, render: impl FnOnce() -> String) -> Arc<String> {
        self.0.retain(|(_, page)| page.strong_count() > 0);
        if let Some(((made, newest), older)) = self.0.split_last()
            && let Some(newest) = newest.upgrade()
        {
            let older = older.iter().filter_map(|(_, page)| page.upgrade());
            let older_bytes: usize = older.map(|page| page.len()).sum();
            if now - *made < PAGE_REUSE || older_bytes > MAX_OLDER_PAGES {
                return newest;
            }
        }
        let page = Arc::new(render());
        self.0.push((now, Arc::downgrade(&page)));
        page
    }
}

struct SharedPage(Arc<String>);

impl AsRef<[u8]> for SharedPage {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unread_pages_do_not_pile_up() {
        let (mut pages, start) = (PagesBeingSent::default(), Instant::now());
        let mut get = |seconds: u32| {
            pages.reuse_or_render(start + seconds * PAGE_REUSE, || "x".repeat(MAX_OLDER_PAGES + 1))
        };
        let [first, second, third] = [0, 2, 4].map(&mut get);
        assert!(!Arc::ptr_eq(&first, &second) && Arc::ptr_eq(&second, &third));
        drop(first);
        assert!(!Arc::ptr_eq(&third, &get(6)));
    }
}
