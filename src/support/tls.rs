//! Certificates and keys from PEM files.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
};

use super::watch::read_small;

/// A server's policy for client certificates, with the names that Prometheus's files use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum ClientAuth {
    NoClientCert,
    /// Requests a certificate, but neither requires nor verifies it.
    RequestClientCert,
    /// Requires a certificate, but does not verify its issuer.
    #[serde(alias = "RequireClientCert")]
    RequireAnyClientCert,
    VerifyClientCertIfGiven,
    RequireAndVerifyClientCert,
}

/// Trusts `ca`, or else the system's roots, and presents `identity`: a certificate and its key.
pub fn client_config(ca: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca)?);
    Ok(match identity {
        Some((certificate, key)) => {
            builder.with_client_cert_resolver(read_identity(certificate, key)?)
        }
        None => builder.with_no_client_auth(),
    })
}

/// Accepts any server's certificate.
pub fn unverified_client_config() -> Result<ClientConfig> {
    let algorithms = provider().signature_verification_algorithms;
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyIssuer { algorithms, mandatory: true }))
        .with_no_client_auth())
}

/// Presents `certificate`, and verifies clients against `ca` or else the system's roots.
pub fn server_config(
    certificate: &Path,
    key: &Path,
    ca: Option<&Path>,
    client_auth: ClientAuth,
) -> Result<ServerConfig> {
    let identity = read_identity(certificate, key)?;
    let verifying =
        || -> Result<_> { Ok(WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider())) };
    let algorithms = provider().signature_verification_algorithms;
    let verifier: Arc<dyn ClientCertVerifier> = match client_auth {
        ClientAuth::NoClientCert => WebPkiClientVerifier::no_client_auth(),
        ClientAuth::RequestClientCert => Arc::new(AnyIssuer { algorithms, mandatory: false }),
        ClientAuth::RequireAnyClientCert => Arc::new(AnyIssuer { algorithms, mandatory: true }),
        ClientAuth::VerifyClientCertIfGiven => verifying()?.allow_unauthenticated().build()?,
        ClientAuth::RequireAndVerifyClientCert => verifying()?.build()?,
    };
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(identity))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but keeps the binary small")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn roots(ca: Option<&Path>) -> Result<Arc<RootCertStore>> {
    let Some(ca) = ca else { return system_roots() };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(read_certificates(ca)?);
    ensure!(!roots.is_empty(), "{} holds no usable CA certificate", ca.display());
    Ok(Arc::new(roots))
}

/// Only success is cached, so that a reload finds roots that were installed since a failure.
fn system_roots() -> Result<Arc<RootCertStore>> {
    static ROOTS: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    if let Some(roots) = ROOTS.get() {
        return Ok(roots.clone());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "this host has no root certificates: install ca-certificates, set SSL_CERT_FILE, or give \
         `tls` a CA file"
    );
    Ok(ROOTS.get_or_init(|| Arc::new(roots)).clone())
}

fn read_identity(certificate: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>> {
    let chain = read_certificates(certificate)?;
    let secret = PrivateKeyDer::from_pem_slice(&read_small(key)?).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            anyhow!("{} holds no unencrypted PEM private key", key.display())
        }
        // The parser's error text may quote a line of the key, so leave it out.
        _ => anyhow!("{} is not a valid PEM file", key.display()),
    })?;
    let identity =
        CertifiedKey::from_der(chain, secret, &provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("{} is not the key of {}", key.display(), certificate.display())
            }
            _ => anyhow!("cannot use {} with {}: {error}", certificate.display(), key.display()),
        })?;
    Ok(Arc::new(identity.into()))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&read_small(path)?)
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("{} is not a valid PEM file", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

/// Accepts a peer's certificate from any issuer, if the peer proves that it holds the key.
#[derive(Debug)]
struct AnyIssuer {
    algorithms: WebPkiSupportedAlgorithms,
    mandatory: bool,
}

impl ClientCertVerifier for AnyIssuer {
    fn client_auth_mandatory(&self) -> bool {
        self.mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _end_entity: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ServerCertVerifier for AnyIssuer {
    fn verify_server_cert(
        &self,
        _end_entity: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        ClientCertVerifier::verify_tls12_signature(self, message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        ClientCertVerifier::verify_tls13_signature(self, message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
