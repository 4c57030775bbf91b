//! The keys of a server block: `[scheme://]zone[:port]`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Diagnostic, Key, Scheme, Token};
use crate::dns::wire::Name;

const TLS_PORT: u16 = 853;
const HTTPS_PORT: u16 = 443;
const SPACE_BEFORE_BRACE: &str = "put a space before `{`";

struct KeyParts<'a> {
    scheme: Option<&'a str>,
    zone: &'a str,
    port: Option<&'a str>,
}

fn split(text: &str) -> KeyParts<'_> {
    let (scheme, rest) = text.split_once("://").map_or((None, text), |(s, rest)| (Some(s), rest));
    match rest.rsplit_once(':') {
        Some((zone, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => {
            KeyParts { scheme, zone, port: Some(port) }
        }
        _ => KeyParts { scheme, zone: rest, port: None },
    }
}

impl Key {
    /// The keys that one token stands for. Never empty.
    pub(super) fn parse(token: &Token, default_port: u16) -> Result<Vec<Self>, Diagnostic> {
        let parts = split(token.as_str());
        let (scheme, usual_port) = match parts.scheme.map(str::to_ascii_lowercase).as_deref() {
            None | Some("dns") => (Scheme::Dns, default_port),
            Some("tls") => (Scheme::Tls, TLS_PORT),
            Some("https") => (Scheme::Https, HTTPS_PORT),
            Some("quic") => (Scheme::Quic, TLS_PORT),
            Some(other) => {
                let error = token.error(format!("unloop does not serve `{other}://`"));
                return Err(
                    error.help("a server block's scheme is dns://, tls://, https:// or quic://")
                );
            }
        };
        let port = parts.port.map_or(Ok(usual_port), str::parse).map_err(|_| {
            token.error(format!("the port of `{}` is not a number up to 65535", token.text))
        })?;
        let keys = token.zones()?.into_iter();
        Ok(keys.map(|zone| Self { scheme, zone, port, token: token.clone() }).collect())
    }

    /// A warning for a key that is a valid zone name, but probably a mistake.
    pub(super) fn likely_mistake(token: &Token) -> Option<Diagnostic> {
        let zone = split(token.as_str()).zone;
        let address = zone.split('/').next()?.trim_matches(['[', ']']);
        let help = if zone.parse::<IpNet>().is_ok() {
            return None;
        } else if zone.ends_with('{') {
            SPACE_BEFORE_BRACE
        } else if zone.contains(',') {
            "put a space after each comma"
        } else if address.parse::<IpAddr>().is_ok() {
            "write a network as in 10.0.0.0/8; to listen on one address, use `bind`"
        } else if zone.contains(':') {
            "a port is a number"
        } else {
            return None;
        };
        Some(token.error(format!("`{zone}` is taken as the name of one zone")).help(help))
    }
}

impl Token {
    /// The zones that this token names: a domain, or the reverse zones of a CIDR. Never empty. As
    /// in CoreDNS, any scheme and port are ignored.
    pub fn zones(&self) -> Result<Vec<Name>, Diagnostic> {
        let KeyParts { zone, port, .. } = split(self.as_str());
        if let Ok(network) = zone.parse::<IpNet>() {
            return Ok(Name::reverse_zones(network));
        }
        zone.parse().map(|name| vec![name]).map_err(|error| {
            let error = self.error(format!("`{}` is not a zone: {error}", self.text));
            match port {
                Some(port) if zone.is_empty() => {
                    error.help(format!("for all names, write `.:{port}`"))
                }
                _ if zone.ends_with('{') => error.help(SPACE_BEFORE_BRACE),
                _ => error,
            }
        })
    }
}
