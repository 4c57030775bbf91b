//! The ways to write an upstream.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

use crate::dns::wire::to_ascii;
use crate::k8s::ServiceRef;
use crate::support::text::OddCharacter;

/// The most upstreams that one zone or one resolv.conf can have. CoreDNS allows 15, and libc 3.
pub const MAX_UPSTREAMS: usize = 64;

/// The one path that DNS over HTTPS is sent to, as in CoreDNS.
const HTTPS_PATH: &str = "dns-query";
const FORMS: &str = "write IP, IP:port, [IPv6]:port, a dns://, tls://, https://, quic:// or k8s:// \
                     address, or the absolute path of a resolv.conf";

/// An UPSTREAM argument. It displays in a form that parses back to itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Server(Endpoint),
    /// A server given by host name, which stands for each of that name's addresses.
    Host {
        scheme: Scheme,
        host: String,
        port: u16,
    },
    ResolvConf(PathBuf),
    Service(ServiceRef),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Dns,
    Tls,
    Https,
    Quic,
}

/// One server. It displays as `IP:port`, after its scheme unless that is plain DNS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub scheme: Scheme,
    pub ip: IpAddr,
    pub port: u16,
    /// The `%zone` of a link-local address: an interface's name or number.
    pub interface: Option<String>,
    /// The name that its certificate must bear, from `tls://IP%NAME`.
    pub server_name: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct TargetError {
    pub message: String,
    pub help: Option<String>,
}

impl TargetError {
    fn new(cause: &str) -> Self {
        Self { message: cause.to_owned(), help: None }
    }

    fn with_help(cause: &str, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..Self::new(cause) }
    }

    fn about(self, text: &str) -> Self {
        let message = format!("`{text}` is not an upstream: {}", self.message);
        Self { message: OddCharacter::explain(text, message), ..self }
    }
}

impl Scheme {
    fn default_port(self) -> u16 {
        match self {
            Self::Dns => 53,
            Self::Tls | Self::Quic => 853,
            Self::Https => 443,
        }
    }
}

impl Endpoint {
    /// Where to send. An interface is looked up each time, as it may come and go.
    pub fn socket_address(&self) -> std::io::Result<SocketAddr> {
        let mut address = SocketAddr::new(self.ip, self.port);
        if let (SocketAddr::V6(v6), Some(name)) = (&mut address, &self.interface) {
            v6.set_scope_id(name.parse().or_else(|_| interface_index(name))?);
        }
        Ok(address)
    }

    pub fn plain(address: SocketAddr) -> Self {
        Self {
            scheme: Scheme::Dns,
            ip: address.ip(),
            port: address.port(),
            interface: None,
            server_name: None,
        }
    }
}

fn interface_index(name: &str) -> std::io::Result<u32> {
    rustix::net::netdevice::name_to_index(Socket::new(Domain::IPV6, Type::DGRAM, None)?, name)
        .map_err(|_| std::io::Error::other(format!("there is no interface {name}")))
}

impl Target {
    /// Parses a TO of `forward`, which may also be a bare host name or a relative path.
    pub fn parse_in_corefile(text: &str) -> Result<Self, TargetError> {
        text.parse().or_else(|error| {
            if text.contains("://") || text.parse::<IpNet>().is_ok() {
                return Err(error);
            }
            // A file that is yet to be written must not be taken for a host name.
            if text.contains('/') || text.ends_with(".conf") || Path::new(text).is_file() {
                return Ok(Self::ResolvConf(text.into()));
            }
            parse_server(Scheme::Dns, text).map_err(|error| error.about(text))
        })
    }
}

/// Parses the forms allowed in the override file and on the command line.
impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let parsed = match text.split_once("://") {
            _ if text.starts_with('/') => Ok(Self::ResolvConf(text.into())),
            Some((scheme, rest)) => parse_url(scheme, rest),
            None => parse_bare(text),
        };
        parsed.map_err(|error| error.about(text))
    }
}

fn parse_bare(text: &str) -> Result<Target, TargetError> {
    match parse_server(Scheme::Dns, text)? {
        // Without a scheme, a name is far more often a mistyped word than a server.
        Target::Host { .. } => Err(TargetError::with_help("it is not an IP address", FORMS)),
        server => Ok(server),
    }
}

fn parse_url(scheme: &str, rest: &str) -> Result<Target, TargetError> {
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        #[cfg(feature = "kubernetes")]
        "k8s" => return parse_service(rest),
        #[cfg(not(feature = "kubernetes"))]
        "k8s" => return parse_service(rest).and(Err(TargetError::new(crate::k8s::NOT_BUILT))),
        "dns" => Scheme::Dns,
        "tls" => Scheme::Tls,
        "https" => Scheme::Https,
        "quic" => Scheme::Quic,
        _ => return Err(TargetError::with_help("unloop does not forward over that scheme", FORMS)),
    };
    match (rest.split_once('/').unwrap_or((rest, "")), scheme) {
        ((server, ""), _) | ((server, HTTPS_PATH), Scheme::Https) => parse_server(scheme, server),
        (_, Scheme::Https) => Err(TargetError::new("the only path supported is /dns-query")),
        _ => Err(TargetError::new("that scheme takes no path")),
    }
}

fn parse_service(text: &str) -> Result<Target, TargetError> {
    let wrong = || {
        TargetError::with_help(
            "it names no Service",
            "write k8s://NAMESPACE/SERVICE[?kubeconfig=PATH]",
        )
    };
    let (service, kubeconfig) = match text.split_once("?kubeconfig=") {
        Some((_, "")) => return Err(wrong()),
        Some((service, path)) => (service, Some(path.into())),
        None => (text, None),
    };
    let service = service.to_ascii_lowercase();
    let (namespace, name) = service.split_once('/').ok_or_else(wrong)?;
    if service.contains('_') || !is_label(namespace) || !is_label(name) {
        return Err(wrong());
    }
    Ok(Target::Service(ServiceRef { namespace: namespace.into(), name: name.into(), kubeconfig }))
}

/// Parses `HOST[%suffix][:port]`, where an IPv6 HOST and its suffix may be in brackets.
fn parse_server(scheme: Scheme, text: &str) -> Result<Target, TargetError> {
    let (host, port) = split_port(text);
    let port = match port {
        Some(port) => {
            parse_port(port).ok_or(TargetError::new("its port is not from 1 to 65535"))?
        }
        None => scheme.default_port(),
    };
    let unbracketed = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']'));
    let mut parts = unbracketed.unwrap_or(host).split('%');
    let Some(ip) = parts.next().and_then(parse_ip) else {
        let host = host_name(host).ok_or_else(|| not_an_address(text))?;
        return Ok(Target::Host { scheme, host, port });
    };
    let is_encrypted = scheme != Scheme::Dns;
    let is_scoped = matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local() || !is_encrypted);
    let interface = if is_scoped { parts.next().map(parse_interface).transpose()? } else { None };
    let server_name =
        if is_encrypted { parts.next().map(parse_server_name).transpose()? } else { None };
    if parts.next().is_some() {
        return Err(TargetError::new(
            "`%` is for the interface of an IPv6 address, or a TLS server name",
        ));
    }
    Ok(Target::Server(Endpoint { scheme, ip, port, interface, server_name }))
}

/// A colon starts a port unless it is part of an IPv6 address.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') || host.contains('%') => {
            (host, Some(port))
        }
        _ => (text, None),
    }
}

fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

/// Gives each server one spelling. The unspecified address means this host, as it does to libc.
fn parse_ip(text: &str) -> Option<IpAddr> {
    Some(match text.parse::<IpAddr>().ok()?.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    })
}

fn parse_interface(text: &str) -> Result<String, TargetError> {
    let allowed = |c: char| c.is_ascii_graphic() && !"/:[]".contains(c);
    if (1..libc::IF_NAMESIZE).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(text.to_owned());
    }
    Err(TargetError::new("what follows `%` is not the name of an interface"))
}

fn parse_server_name(text: &str) -> Result<String, TargetError> {
    host_name(text).ok_or(TargetError::new("what follows `%` is not a server name"))
}

/// A name whose last label starts with a digit is a mistyped address.
fn host_name(text: &str) -> Option<String> {
    let text = to_ascii(text).ok()?;
    let name = text.strip_suffix('.').unwrap_or(&text);
    let is_numeric = name.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_digit());
    let is_valid = name.len() <= 253 && name.split('.').all(is_label) && !is_numeric;
    is_valid.then(|| name.to_ascii_lowercase())
}

fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    (1..=63).contains(&text.len()) && text.bytes().all(allowed)
}

fn not_an_address(text: &str) -> TargetError {
    // dnsmasq writes a port after `#`, and Unbound after `@`.
    let foreign = text.split_once(['#', '@']);
    let meant =
        foreign.and_then(|(ip, port)| Some(SocketAddr::new(parse_ip(ip)?, parse_port(port)?)));
    match meant {
        Some(meant) => TargetError::with_help("a port follows a colon", format!("write `{meant}`")),
        None if text.parse::<IpNet>().is_ok() => {
            TargetError::new("it is a network, not one address")
        }
        None => TargetError::with_help("it is not an IP address", FORMS),
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dns => "dns",
            Self::Tls => "tls",
            Self::Https => "https",
            Self::Quic => "quic",
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(endpoint) => endpoint.fmt(f),
            Self::Host { scheme, host, port } => write!(f, "{scheme}://{host}:{port}"),
            Self::ResolvConf(path) => path.display().fmt(f),
            Self::Service(ServiceRef { namespace, name, kubeconfig }) => {
                write!(f, "k8s://{namespace}/{name}")?;
                kubeconfig.iter().try_for_each(|path| write!(f, "?kubeconfig={}", path.display()))
            }
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scheme != Scheme::Dns {
            write!(f, "{}://", self.scheme)?;
        }
        let (open, close) = if self.ip.is_ipv6() { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}", self.ip)?;
        self.interface.iter().chain(&self.server_name).try_for_each(|part| write!(f, "%{part}"))?;
        write!(f, "{close}:{}", self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_displays_as_text_that_parses_back() {
        for (typed, shown) in [
            ("10.0.0.1", "10.0.0.1:53"),
            ("DNS://10.0.0.1:5353/", "10.0.0.1:5353"),
            ("0.0.0.0", "127.0.0.1:53"),
            ("::ffff:10.0.0.1", "10.0.0.1:53"),
            ("2001:DB8::53", "[2001:db8::53]:53"),
            ("[::1]", "[::1]:53"),
            ("[::1]:54", "[::1]:54"),
            ("fe80::1%br-lan", "[fe80::1%br-lan]:53"),
            ("[fe80::1%eth0.100]:54", "[fe80::1%eth0.100]:54"),
            ("tls://10.0.0.1%DNS.example", "tls://10.0.0.1%dns.example:853"),
            ("tls://2001:db8::1%dns.example:8853", "tls://[2001:db8::1%dns.example]:8853"),
            ("quic://[fe80::1%2%dns.example]", "quic://[fe80::1%2%dns.example]:853"),
            ("https://10.0.0.1/dns-query", "https://10.0.0.1:443"),
            ("https://DNS.example./dns-query", "https://dns.example:443"),
            ("tls://bücher.example", "tls://xn--bcher-kva.example:853"),
            ("/run/Resolv.conf", "/run/Resolv.conf"),
            ("k8s://Kube-System/dns?kubeconfig=/K", "k8s://kube-system/dns?kubeconfig=/K"),
        ] {
            let target: Target = typed.parse().unwrap();
            assert_eq!(target.to_string(), shown);
            assert_eq!(shown.parse::<Target>().unwrap(), target);
        }
    }

    #[test]
    fn a_percent_sign_names_an_interface_or_a_certificate() {
        let parts = |text: &str| match text.parse().unwrap() {
            Target::Server(server) => (server.interface, server.server_name),
            other => panic!("{other} is no server"),
        };
        assert_eq!(parts("tls://[fe80::1%eth0]"), (Some("eth0".into()), None));
        assert_eq!(parts("tls://[2001:db8::1%dns]"), (None, Some("dns".into())));
    }

    #[test]
    fn refusals_name_their_cause() {
        for (typed, cause) in [
            ("", "not an IP address"),
            ("10.0.0.256", "not an IP address"),
            ("dns.example", "not an IP address"),
            ("tls://10.0.0", "not an IP address"),
            ("10.0.0.1:0", "port"),
            ("10.0.0.1:65536", "port"),
            ("10.0.0.1@5353", "follows a colon"),
            ("10.0.0.0/8", "a network"),
            ("10.0.0.1%eth0", "`%` is for"),
            ("fe80::1%", "interface"),
            ("grpc://10.0.0.1", "scheme"),
            ("https://10.0.0.1/other", "/dns-query"),
            ("k8s://dns", "no Service"),
            ("k8s://a/b/../c", "no Service"),
        ] {
            let message = typed.parse::<Target>().unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_corefile_also_takes_host_names_and_relative_paths() {
        let parse = |text| Target::parse_in_corefile(text).map(|target| target.to_string()).ok();
        assert_eq!(parse("dns.example:54").as_deref(), Some("dns://dns.example:54"));
        assert_eq!(parse("later.conf").as_deref(), Some("later.conf"));
        assert_eq!(parse("./servers").as_deref(), Some("./servers"));
        assert_eq!(parse("10.0.0.256"), None);
        assert_eq!(parse("10.0.0.0/8"), None);
    }
}
