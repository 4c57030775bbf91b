//! Certificates and keys from PEM files.

use std::path::Path;

/// Trusts `ca`, or else the system's roots, and presents `identity`: a certificate and its key.
pub fn client_config(
    _ca: Option<&Path>,
    _identity: Option<(&Path, &Path)>,
) -> anyhow::Result<rustls::ClientConfig> {
    anyhow::bail!("not supported yet")
}
