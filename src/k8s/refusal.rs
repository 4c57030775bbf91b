//! What an API server says when it refuses a request.

use std::time::Duration;

use http::StatusCode;
use http::header::RETRY_AFTER;
use http::response::Parts;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::StatusDetails;
use kube::client::Body;
use serde::Deserialize;

use super::api_server::REQUEST_TIMEOUT;
use super::retry_after;

const MAX_STATUS_SIZE: usize = 1 << 16;

/// The `Status` object of a failed request or of a watch's `ERROR` event.
#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{} ({})", self.meaning(), format_args!("{code} {message}").to_string().trim_end())]
pub struct Refusal {
    code: u16,
    message: String,
    details: Option<Box<StatusDetails>>,
    #[serde(skip)]
    retry_after_header: Option<Duration>,
}

impl Refusal {
    pub async fn read(head: &Parts, body: Body) -> Self {
        let body = Limited::new(body, MAX_STATUS_SIZE).collect();
        let body = tokio::time::timeout(REQUEST_TIMEOUT, body).await.ok().and_then(Result::ok);
        let status = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
        let retry_after_header = head.headers.get(RETRY_AFTER).and_then(retry_after::parse);
        Self { code: head.status.as_u16(), retry_after_header, ..status.unwrap_or_default() }
    }

    /// The wait that the server asks for, in the header or in the `Status`.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.details.as_ref().and_then(|details| details.retry_after_seconds);
        let in_status =
            seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs);
        self.retry_after_header.max(in_status)
    }

    /// Whether the version that was asked for is too old for the server, or too new.
    pub fn is_unknown_version(&self) -> bool {
        let mut causes = self.details.iter().flat_map(|details| &details.causes).flatten();
        self.code == StatusCode::GONE
            || causes.any(|cause| cause.reason.as_deref() == Some("ResourceVersionTooLarge"))
    }

    pub fn is_overload(&self) -> bool {
        self.code == StatusCode::TOO_MANY_REQUESTS
    }

    fn meaning(&self) -> &'static str {
        match StatusCode::from_u16(self.code) {
            Ok(StatusCode::UNAUTHORIZED) => "the credentials were rejected",
            Ok(StatusCode::FORBIDDEN) => "the permission is missing",
            _ => "the API server refused",
        }
    }
}
