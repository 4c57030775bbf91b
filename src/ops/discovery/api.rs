//! Requests to an API server, as JSON.

use std::net::IpAddr;

use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::objects::family;
use super::{Fact, Kubeconfig, Unavailable};
use crate::k8s::BlockingClient;

/// As many objects at a time as kubectl asks for.
const PAGE_SIZE: usize = 500;

pub struct Api(BlockingClient);

/// The server's reason for not doing as it was asked.
#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[error("{message}")]
#[serde(default)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    metadata: Value,
}

impl Api {
    pub fn open(kubeconfig: &Kubeconfig) -> Fact<Self> {
        BlockingClient::new(kubeconfig.files()).map(Self).map_err(|error| {
            if cfg!(feature = "kubernetes") {
                error.context(format!("cannot use {kubeconfig}")).into()
            } else {
                Unavailable::new(error)
            }
        })
    }

    pub fn server(&self) -> &str {
        self.0.server()
    }

    /// Why the server would refuse a Service at an address, if it would. It is a dry run, in the
    /// kubeconfig's own namespace, and does not notice that an address is taken.
    pub fn objection_to(&self, address: IpAddr) -> Fact<Option<Refusal>> {
        let path =
            format!("/api/v1/namespaces/{}/services?dryRun=All", escaped(self.0.namespace()));
        let spec =
            json!({"clusterIP": address, "ipFamilies": [family(address)], "ports": [{"port": 53}]});
        let service = json!({"metadata": {"generateName": "unloop-"}, "spec": spec});
        Ok(self.create(&path, &service)?.err())
    }

    /// An object, or `None` if there is none.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Fact<Option<T>> {
        match self.call(Method::GET, path, None)? {
            Ok(object) => Ok(Some(object)),
            Err(Refusal { code: 404, .. }) => Ok(None),
            Err(refusal) => Err(Unavailable::new(format!("{} replied: {refusal}", self.server()))),
        }
    }

    /// The objects of a collection that match a label selector, which may be empty.
    pub fn list<T: DeserializeOwned>(&self, path: &str, labels: &str) -> Fact<Vec<T>> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let query =
                format!("limit={PAGE_SIZE}&labelSelector={}&continue={next}", escaped(labels));
            let page: Page<T> = self.get(&format!("{path}?{query}"))?.ok_or_else(|| {
                Unavailable::new(format!("{} does not serve {path}", self.server()))
            })?;
            objects.extend(page.items.into_iter().flatten());
            next = escaped(page.metadata["continue"].as_str().unwrap_or_default());
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    pub fn create(&self, collection: &str, object: &Value) -> Fact<Result<Value, Refusal>> {
        self.call(Method::POST, collection, Some(("application/json", object)))
    }

    /// Replaces an object, unless it has changed since its `resourceVersion`.
    pub fn replace(&self, path: &str, object: &Value) -> Fact<Result<Value, Refusal>> {
        self.call(Method::PUT, path, Some(("application/json", object)))
    }

    /// A page that is not JSON, such as one that the server fetches from a pod.
    pub fn text(&self, path: &str) -> Fact<String> {
        let body = self.send(Method::GET, path, None)?.map_err(Unavailable::new)?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// Creates or updates an object by server-side apply.
    pub fn apply(&self, path: &str, object: &Value) -> Fact<Result<Value, Refusal>> {
        let path = format!("{path}?fieldManager=unloop&force=true");
        self.call(Method::PATCH, &path, Some(("application/apply-patch+yaml", object)))
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Fact<Result<T, Refusal>> {
        let body = match self.send(method, path, body)? {
            Ok(body) => body,
            Err(refusal) => return Ok(Err(refusal)),
        };
        serde_json::from_slice(&body).map(Ok).map_err(|error| {
            Unavailable::new(format!(
                "cannot read the reply of {} to {path}: {error}",
                self.server()
            ))
        })
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Fact<Result<Bytes, Refusal>> {
        let request = http::Request::builder().method(method).uri(path);
        let request = match body {
            Some((kind, object)) => {
                request.header("content-type", kind).body(object.to_string().into_bytes())
            }
            None => request.body(Vec::new()),
        };
        let (code, body) = self.0.send(request.map_err(Unavailable::new)?).map_err(|error| {
            Unavailable::new(format!("cannot reach {}: {}", self.server(), error.root_cause()))
        })?;
        if code >= 300 {
            let plain = |_| Refusal { code, message: format!("HTTP status {code}") };
            return Ok(Err(serde_json::from_slice(&body).unwrap_or_else(plain)));
        }
        Ok(Ok(body))
    }
}

/// Text as one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    utf8_percent_encode(text, RESERVED).to_string()
}
