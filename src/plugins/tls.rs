//! `tls`: the certificate of a block's `tls://`, `https://` and `quic://` listeners.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use data_encoding::HEXLOWER;

use super::{Mode, Setup};
use crate::corefile::{Diagnostic, Directive, Token};
use crate::support::tls::{ClientAuth, server_config};

const USAGE: &str = "CERTIFICATE KEY [CA]";
const CLIENT_AUTH: [(&str, ClientAuth); 5] = [
    ("nocert", ClientAuth::NoClientCert),
    ("request", ClientAuth::RequestClientCert),
    ("require", ClientAuth::RequireAnyClientCert),
    ("verify_if_given", ClientAuth::VerifyClientCertIfGiven),
    ("require_and_verify", ClientAuth::RequireAndVerifyClientCert),
];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    if let Some(acme) = directive.options.iter().find(|option| option.name.as_str() == "acme") {
        let help = format!("get the certificate with another tool, and write: tls {USAGE}");
        return Err(acme.error("`acme` is not supported").help(help));
    }
    let files: Vec<_> = directive.arguments(2..=3, USAGE)?.iter().map(|f| setup.path(f)).collect();
    let mut client_auth = ClientAuth::NoClientCert;
    let mut key_log = None;
    for option in &directive.options {
        match option.name.as_str() {
            "client_auth" => {
                let [mode] = option.exactly("MODE")?;
                client_auth = mode.choice("mode", &CLIENT_AUTH)?;
            }
            "keylog" => key_log = option.exactly::<1>("FILE")?.first(),
            _ => return Err(option.name.unknown("option", &["client_auth", "keylog"])),
        }
    }

    let ca = files.get(2).map(|ca| ca.as_path());
    let loaded = server_config(&files[0], &files[1], ca, client_auth);
    let Some(mut config) = on_this_host(loaded, &directive.name, setup)? else { return Ok(()) };
    if let Some(file) = key_log {
        setup.warn(
            file.error("whoever reads the `keylog` file can decrypt this listener's traffic"),
        );
        if setup.mode == Mode::Serve {
            let path = setup.path(file);
            let failed = |error| file.error(format!("cannot write {}: {error}", path.display()));
            let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
            config.key_log = Arc::new(KeyLog(opened.map_err(failed)?));
        }
    }
    setup.settings.tls = Some(Arc::new(config));
    Ok(())
}

/// Reports a load failure at `token`. Returns `None` if the Corefile is only being checked, and
/// names a file that this host lacks.
pub fn on_this_host<T>(
    loaded: anyhow::Result<T>,
    token: &Token,
    setup: &mut Setup<'_>,
) -> Result<Option<T>, Diagnostic> {
    loaded.map(Some).or_else(|error| {
        let diagnostic = token.error(format!("{error:#}"));
        if error.is::<io::Error>() {
            setup.missing_on_host(diagnostic).map(|()| None)
        } else {
            Err(diagnostic)
        }
    })
}

/// Session secrets in the format that Wireshark reads.
#[derive(Debug)]
struct KeyLog(File);

impl rustls::KeyLog for KeyLog {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        let (client_random, secret) = (HEXLOWER.encode(client_random), HEXLOWER.encode(secret));
        // One write per line, so that the lines of different workers do not interleave.
        let _ = (&self.0).write_all(format!("{label} {client_random} {secret}\n").as_bytes());
    }
}
