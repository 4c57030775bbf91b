//! Where the API server is, and the credentials for it.

use std::error::Error;
use std::iter::{once, successors};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use kube::Config;
use kube::config::Kubeconfig;
use serde_json::json;

use crate::support::watch::read_small;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// The service account of the pod that this process runs in.
    #[default]
    InCluster,
    /// Files merged as kubectl merges those of `KUBECONFIG`: the first to set a value wins. Without
    /// a `context`, their current one is used.
    Kubeconfig {
        paths: Vec<PathBuf>,
        context: Option<String>,
    },
    Endpoint {
        url: String,
        certificates: Option<Certificates>,
    },
}

/// PEM files: the client's certificate and key, and the authority that signed the server's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificates {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub authority: PathBuf,
}

impl Access {
    /// One kubeconfig's current context, or else the pod's service account.
    pub(super) fn of(kubeconfig: Option<&Path>) -> Self {
        let file = |path: &Path| Self::Kubeconfig { paths: vec![path.to_owned()], context: None };
        kubeconfig.map_or(Self::InCluster, file)
    }

    /// Reads the files afresh, and contacts nothing.
    pub fn config(&self) -> anyhow::Result<Config> {
        let mut config = match self {
            Self::InCluster => Config::incluster()
                .map_err(flatten)
                .context("no service account: this does not look like a Kubernetes pod")?,
            Self::Kubeconfig { paths, context } => from_files(paths, context.as_deref())?,
            Self::Endpoint { url, certificates } => from_endpoint(url, certificates.as_ref())
                .with_context(|| format!("cannot use the endpoint {url}"))?,
        };
        ignore_ambient_proxy(&mut config);
        trim_token_file(&mut config)?;
        Ok(config)
    }
}

fn from_files(paths: &[PathBuf], context: Option<&str>) -> anyhow::Result<Config> {
    let mut merged =
        Kubeconfig { current_context: context.map(str::to_owned), ..Default::default() };
    for path in paths {
        let unusable = || format!("cannot use the kubeconfig {}", path.display());
        // The kube crate would wait on a pipe, and read a device without end.
        read_small(path).with_context(unusable)?;
        let next = Kubeconfig::read_from(path).and_then(|file| merged.merge(file));
        merged = next.map_err(flatten).with_context(unusable)?;
    }
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    let config = Config::try_from(merged).map_err(flatten);
    config.with_context(|| format!("cannot use the kubeconfig {}", names.join(", ")))
}

fn from_endpoint(url: &str, certificates: Option<&Certificates>) -> anyhow::Result<Config> {
    let default_scheme = if certificates.is_some() { "https://" } else { "http://" };
    let url = format!("{}{url}", if url.contains("://") { "" } else { default_scheme });
    let (mut cluster, mut user) = (json!({"server": url}), json!({}));
    if let Some(Certificates { certificate, key, authority }) = certificates {
        let readable = |path: &Path| {
            read_small(path)?;
            anyhow::Ok(serde_json::to_value(path)?)
        };
        user["client-certificate"] = readable(certificate)?;
        user["client-key"] = readable(key)?;
        cluster["certificate-authority"] = readable(authority)?;
    }
    let file: Kubeconfig = serde_json::from_value(json!({
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "current-context": "only",
    }))?;
    Config::try_from(file).map_err(flatten)
}

/// The API server is always reached directly. A node's `HTTPS_PROXY` is meant for image pulls, and
/// must not fail the client as a kubeconfig's own `proxy-url` does.
fn ignore_ambient_proxy(config: &mut Config) {
    let ambient = ["HTTPS_PROXY", "https_proxy"].map(|name| std::env::var(name).ok()?.parse().ok());
    if ambient.contains(&config.proxy_url) {
        config.proxy_url = None;
    }
}

/// kubectl accepts a token file that ends in a newline, but the kube crate cannot send one. Such a
/// token is passed in directly.
fn trim_token_file(config: &mut Config) -> anyhow::Result<()> {
    let user = &mut config.auth_info;
    let Some(path) = user.token_file.as_ref().filter(|_| user.token.is_none()) else {
        return Ok(());
    };
    let token =
        String::from_utf8(read_small(path.as_ref())?).map_err(|_| anyhow!("{path} is not text"))?;
    if token.trim() != token {
        user.token = Some(token.trim().to_owned().into());
        user.token_file = None;
    }
    Ok(())
}

/// One message from an error and its causes, which the kube crate's errors partly repeat. Only
/// first lines are kept: a YAML error goes on to quote the file, secrets and all.
pub(super) fn flatten(error: impl Error) -> anyhow::Error {
    let mut text = String::new();
    let causes = successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    for cause in once(error.to_string()).chain(causes) {
        let cause = cause.lines().next().unwrap_or_default();
        if !text.contains(cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += cause;
        }
    }
    anyhow!(text)
}
