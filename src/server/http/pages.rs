//! What each path replies.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use parking_lot::Mutex;

use super::readiness::Ready;
use crate::metrics;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
/// How old a metrics page may be and still go to another client.
const PAGE_REUSE: Duration = Duration::from_secs(1);

/// The paths that one address serves.
#[derive(Default)]
pub struct Site {
    pub health: bool,
    pub ready: bool,
    pub metrics: bool,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

impl Site {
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
    metrics_being_sent: Mutex<Option<(Instant, Weak<String>)>>,
}

impl Pages {
    pub fn respond(&self, site: &Site, path: &str) -> Response<Full<Bytes>> {
        let (status, media_type, body) = match path {
            "/health" if site.health => (StatusCode::OK, PLAIN_TEXT, "OK".into()),
            "/ready" if site.ready => match self.ready.obstacle() {
                None => (StatusCode::OK, PLAIN_TEXT, "OK".into()),
                Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, obstacle.into()),
            },
            "/metrics" if site.metrics => (StatusCode::OK, metrics::CONTENT_TYPE, self.metrics()),
            _ => (StatusCode::NOT_FOUND, PLAIN_TEXT, "404 page not found\n".into()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        response
    }

    /// Shares a page that is still on its way out, so that clients who never read cannot each hold
    /// a copy of a large one. A small page is gone at once, and so always fresh.
    fn metrics(&self) -> Bytes {
        let mut last = self.metrics_being_sent.lock();
        let recent = last.as_ref().filter(|(made, _)| made.elapsed() < PAGE_REUSE);
        let page = recent.and_then(|(_, page)| page.upgrade()).unwrap_or_else(|| {
            let page = Arc::new(metrics::render());
            *last = Some((Instant::now(), Arc::downgrade(&page)));
            page
        });
        Bytes::from_owner(SharedPage(page))
    }
}

struct SharedPage(Arc<String>);

impl AsRef<[u8]> for SharedPage {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
