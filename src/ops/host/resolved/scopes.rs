//! The servers and domains of the running systemd-resolved, as `resolvectl` prints them.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use super::{Feature, Level};
use crate::ops::host::is_link_local;
use crate::upstream::sources::address::{Endpoint, Scheme};

/// The global servers, or those of one link, and the names that go to them.
pub struct Scope {
    /// The link's name. `None` for the global scope.
    pub link: Option<String>,
    /// With the TLS scheme, if the scope insists on it.
    pub servers: Vec<Endpoint>,
    pub domains: Vec<Domain>,
    /// Whether it gets the names that no domain matches.
    pub is_default_route: bool,
    /// The value of each feature, as in resolved.conf.
    pub features: Vec<(Feature, String)>,
}

pub struct Domain {
    /// `.` for the root.
    pub name: String,
    /// Whether it has a `~`, and so is no search domain.
    pub only_routes: bool,
}

/// The words that `resolvectl` prints for each link, by index and name. The global scope is `None`.
type Listing = BTreeMap<Option<(u32, String)>, Vec<String>>;

/// The scopes that have servers: the global one first, then the links by index.
pub fn scopes() -> anyhow::Result<Vec<Scope>> {
    // A call would start a service that has been stopped.
    systemctl(&["is-active", "--quiet", "systemd-resolved"])?;
    let mut domains = parse(&output("resolvectl", &["domain"])?);
    let mut scopes = Vec::new();
    for (link, servers) in parse(&output("resolvectl", &["dns"])?) {
        if servers.is_empty() {
            continue;
        }
        let index = link.as_ref().map(|(index, _)| index.to_string());
        let value = |verb| {
            let arguments: Vec<_> = [verb].into_iter().chain(index.as_deref()).collect();
            let words = parse(&output("resolvectl", &arguments)?).remove(&link);
            anyhow::Ok(words.unwrap_or_default().concat())
        };
        let tls = value("dnsovertls")?;
        let name = link.as_ref().map(|(_, name)| name.as_str());
        let endpoint = |text: &String| server(text, name, Level::parse(&tls));
        let domain = |word: &String| Domain {
            name: word.trim_start_matches('~').to_owned(),
            only_routes: word.starts_with('~'),
        };
        scopes.push(Scope {
            link: name.map(str::to_owned),
            servers: servers.iter().filter_map(endpoint).collect(),
            domains: domains.remove(&link).unwrap_or_default().iter().map(domain).collect(),
            is_default_route: link.is_none() || Level::parse(&value("default-route")?) == Level::On,
            features: vec![
                (Feature::Tls, tls),
                (Feature::Dnssec, value("dnssec")?),
                (Feature::MulticastDns, value("mdns")?),
            ],
        });
    }
    Ok(scopes)
}

/// Runs `systemctl` with these arguments, as a service may.
pub fn systemctl(arguments: &[&str]) -> anyhow::Result<()> {
    output("systemctl", arguments).map(drop)
}

fn output(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let command = format!("`{program} {}`", arguments.join(" "));
    let output = Command::new(program)
        .args(arguments)
        .env("SYSTEMD_COLORS", "0")
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {command}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command} failed ({}) {}", output.status, stderr.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Lines are `Global: WORDS` or `Link 2 (eth0): WORDS`, and an indented one continues the last.
fn parse(text: &str) -> Listing {
    let mut listing = Listing::new();
    let mut scope = None;
    for line in text.lines() {
        let link = line.strip_prefix("Link ").and_then(|rest| {
            let ((index, name), words) =
                rest.split_once("):").and_then(|(a, b)| Some((a.split_once(" (")?, b)))?;
            Some(((index.parse().ok()?, name.to_owned()), words))
        });
        let words;
        (scope, words) = match (link, line.strip_prefix("Global:")) {
            (Some((link, words)), _) => (Some(link), words),
            (None, Some(words)) => (None, words),
            (None, None) => (scope, line),
        };
        let words = words.split_whitespace().map(str::to_owned);
        listing.entry(scope.clone()).or_default().extend(words);
    }
    listing
}

/// Reads `ADDRESS[:PORT][%INTERFACE][#NAME]`.
fn server(text: &str, link: Option<&str>, tls: Level) -> Option<Endpoint> {
    let (text, name) = text.split_once('#').map_or((text, None), |(a, name)| (a, Some(name)));
    let (text, interface) = text.split_once('%').map_or((text, None), |(a, b)| (a, Some(b)));
    let (scheme, port) = if tls == Level::On { (Scheme::Tls, 853) } else { (Scheme::Dns, 53) };
    let bare = text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, port));
    let address = bare.or_else(|_| text.parse()).ok()?;
    let needs_interface = address.is_ipv6() && is_link_local(address.ip());
    Some(Endpoint {
        scheme,
        interface: link.or(interface).filter(|_| needs_interface).map(str::to_owned),
        server_name: name.filter(|_| scheme == Scheme::Tls).map(str::to_owned),
        ..Endpoint::plain(address)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_lines_and_every_form_of_server_are_read() {
        let text = "Global:\nLink 10 (wg0): 10.8.0.1#a.test [fd00::1]:5353\n     fe80::1%10\nLink 2 (eth0):\n";
        let listing = parse(text);
        assert_eq!(listing.values().map(Vec::len).collect::<Vec<_>>(), [0, 0, 3]);
        let shown = |tls| -> Vec<_> {
            let words = listing.values().flatten();
            words.map(|word| server(word, Some("wg0"), tls).unwrap().to_string()).collect()
        };
        assert_eq!(shown(Level::Off), ["10.8.0.1:53", "[fd00::1]:5353", "[fe80::1%wg0]:53"]);
        assert_eq!(shown(Level::On)[0], "tls://10.8.0.1%a.test:853");
    }
}
