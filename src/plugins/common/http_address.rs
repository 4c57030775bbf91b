//! The ADDRESS of `health`, `ready` and `prometheus`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::corefile::{Diagnostic, Directive};

/// The directive's only argument, or else `default`. Every way to write the wildcard gives `[::]`.
pub fn read(directive: &Directive, default: &str) -> Result<SocketAddr, Diagnostic> {
    let (text, blamed) = match directive.arguments(..=1, "[ADDRESS]")? {
        [address] => (address.as_str(), address),
        _ => (default, &directive.name),
    };
    parse(text).ok_or_else(|| {
        blamed
            .error(format!("`{text}` is not an address to listen on"))
            .help("write :PORT, localhost:PORT, IP:PORT or [IPv6]:PORT")
    })
}

pub fn parse(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.rsplit_once(':')?;
    let everywhere = IpAddr::from(Ipv6Addr::UNSPECIFIED);
    let ip = match host {
        "" | "0.0.0.0" => everywhere,
        _ if host.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
        // Templates that serve both families bracket IPv4 addresses too, which Go allows.
        _ => match host.trim_matches(['[', ']']).parse() {
            Ok(IpAddr::V4(ip)) => ip.into(),
            _ => return text.parse().ok(),
        },
    };
    Some(SocketAddr::new(ip, port.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn addresses_are_written_as_in_go() {
        let cases = [
            (":8080", "[::]:8080"),
            ("0.0.0.0:8080", "[::]:8080"),
            ("localhost:9153", "127.0.0.1:9153"),
            ("[192.0.2.1]:80", "192.0.2.1:80"),
            ("[::1]:80", "[::1]:80"),
        ];
        for (text, address) in cases {
            assert_eq!(parse(text), Some(address.parse().unwrap()), "{text}");
        }
        for bad in ["8080", ":http", ":65536", "::1:80", "192.0.2.1", "host.test:80"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
