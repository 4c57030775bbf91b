//! The file that `tls` names: the TLS part of a Prometheus exporter's web configuration.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rustls::ServerConfig;
use serde::Deserialize;

use crate::support::tls::{ClientAuth, server_config};
use crate::support::watch::read_small;

/// An unknown key is an error, because the one that is ignored might be `basic_auth_users`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WebConfig {
    tls_server_config: Tls,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tls {
    cert_file: PathBuf,
    key_file: PathBuf,
    client_ca_file: Option<PathBuf>,
    client_auth_type: Option<ClientAuth>,
}

/// Paths in the file are relative to it.
pub fn read(path: &Path) -> Result<ServerConfig> {
    let text = read_small(path)?;
    let WebConfig { tls_server_config: tls } =
        serde_saphyr::from_slice(&text).map_err(|error| {
            // Only the error's first line: the others quote the file, which may hold secrets.
            anyhow!("{}: {}", path.display(), error.to_string().lines().next().unwrap_or_default())
        })?;
    let client_auth = tls.client_auth_type.unwrap_or(ClientAuth::NoClientCert);
    if client_auth == ClientAuth::NoClientCert && tls.client_ca_file.is_some() {
        return Err(anyhow!("{}: client_ca_file needs a client_auth_type", path.display()));
    }
    let beside = |file: PathBuf| path.parent().unwrap_or(path).join(file);
    let ca = tls.client_ca_file.map(beside);
    server_config(&beside(tls.cert_file), &beside(tls.key_file), ca.as_deref(), client_auth)
}
