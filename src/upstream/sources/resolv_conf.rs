//! resolv.conf files, read as forgivingly as libc reads them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use super::address::{Endpoint, MAX_UPSTREAMS, Scheme, Target};
use crate::dns::wire::Name;
use crate::support::text::{self, LineWarnings};
use crate::support::watch;

const MAX_SIZE: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvConf {
    /// Each server, once, with the number of its line. Any beyond [`MAX_UPSTREAMS`] are left out.
    pub nameservers: Vec<(Endpoint, u32)>,
    pub search: Vec<String>,
    pub options: Vec<String>,
    pub warnings: LineWarnings,
}

impl ResolvConf {
    pub fn read(path: &Path) -> io::Result<Self> {
        watch::read(path, MAX_SIZE).map(|bytes| Self::parse(&bytes))
    }

    /// Lines that mean nothing are skipped with a warning, so this cannot fail.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut conf = Self::default();
        for (line, number) in text::lines(&text::decode(bytes)) {
            let mut words = text::words(without_comment(line));
            let Some(keyword) = words.next() else { continue };
            match keyword.to_ascii_lowercase().as_str() {
                "nameserver" => match words.next() {
                    Some(address) => conf.add_server(address, number),
                    None => conf.warnings.add(number, keyword, "has no address"),
                },
                // These two replace each other: the last one counts.
                "search" => conf.set_search(words.by_ref().collect(), number),
                "domain" => conf.set_search(Vec::from_iter(words.next()), number),
                "options" => conf.options.extend(words.by_ref().map(str::to_owned)),
                // These tell libc what to do with answers, and where else to look.
                "sortlist" | "lookup" | "family" => continue,
                _ => {
                    conf.warnings.add(number, keyword, "is not a keyword, so the line is skipped");
                    continue;
                }
            }
            if let Some(extra) = words.next() {
                conf.warnings.add(
                    number,
                    extra,
                    format_args!("is skipped: `{keyword}` takes one value"),
                );
            }
        }
        conf
    }

    fn set_search(&mut self, domains: Vec<&str>, line: u32) {
        for domain in &domains {
            if let Err(error) = domain.parse::<Name>() {
                self.warnings.add(line, domain, format_args!("is skipped: {error}"));
            }
        }
        self.search = domains.into_iter().map(str::to_owned).collect();
    }

    fn add_server(&mut self, address: &str, line: u32) {
        let Some(server) = plain_server(address).or_else(|| {
            let meant = libc_address(address)?;
            self.warnings.add(line, address, format_args!("means {meant}, as it does to glibc"));
            plain_server(&meant)
        }) else {
            return self.warnings.add(line, address, "is not an address, so the line is skipped");
        };
        if self.nameservers.iter().any(|(known, _)| *known == server) {
            return;
        }
        if self.nameservers.len() == MAX_UPSTREAMS {
            let fault = format_args!("is skipped: only {MAX_UPSTREAMS} servers count");
            return self.warnings.add(line, address, fault);
        }
        self.nameservers.push((server, line));
    }
}

/// dnsmasq's `10.0.0.1#5353` stays whole, because port 53 is not what was meant.
fn without_comment(line: &str) -> &str {
    let starts_comment = |&(at, mark): &(usize, &str)| {
        let follows_digit = line[..at].ends_with(|c: char| c.is_ascii_hexdigit());
        !(mark == "#" && follows_digit && line[at + 1..].starts_with(|c: char| c.is_ascii_digit()))
    };
    line.match_indices(['#', ';']).find(starts_comment).map_or(line, |(at, _)| &line[..at])
}

fn plain_server(address: &str) -> Option<Endpoint> {
    match address.parse() {
        Ok(Target::Server(server)) if server.scheme == Scheme::Dns => Some(server),
        _ => None,
    }
}

/// The usual spelling of an address that only libc takes. It ignores a zone that it cannot use.
fn libc_address(text: &str) -> Option<String> {
    match text.split_once('%') {
        Some((ip, _)) => ip.parse::<Ipv6Addr>().ok().map(|ip| ip.to_string()),
        None => inet_aton(text).map(|ip| ip.to_string()),
    }
}

/// One to four numbers in C's notation, of which the last fills the remaining bytes.
fn inet_aton(text: &str) -> Option<Ipv4Addr> {
    let number = |part: &str| {
        let (digits, radix) = match part.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&part[2..], 16),
            [b'0', ..] => (part, 8),
            _ => (part, 10),
        };
        u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
    };
    let numbers = text.split('.').map(number).collect::<Option<Vec<_>>>()?;
    let (last, leading) = numbers.split_last().filter(|_| numbers.len() <= 4)?;
    let mut octets = last.to_be_bytes();
    for (octet, &number) in octets.iter_mut().zip(leading) {
        *octet = u8::try_from(number).ok().filter(|_| *octet == 0)?;
    }
    Some(octets.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(bytes: &[u8]) -> Vec<String> {
        let conf = ResolvConf::parse(bytes);
        conf.nameservers.iter().map(|(server, line)| format!("{line} {server}")).collect()
    }

    #[test]
    fn good_lines_survive_bad_neighbours() {
        let text = b"\xef\xbb\xbfnameserver 10.0.0.1\r\n# \xff\xfe\nnameserver\nnameserver nope\n\
            surprise 1\n\tnameserver fe80::1%br-lan ; router\nnameserver 10.0.0.1\n\
            nameserver /etc/resolv.conf\nnameserver 10.0.0.2:54 extra\nnameserver ::1";
        assert_eq!(
            servers(text),
            ["1 10.0.0.1:53", "6 [fe80::1%br-lan]:53", "9 10.0.0.2:54", "10 [::1]:53"]
        );
    }

    #[test]
    fn addresses_mean_what_they_mean_to_glibc() {
        let meaning = |address: &str| servers(format!("nameserver {address}").as_bytes()).concat();
        for (typed, meant) in [
            ("010.0.0.1", "8.0.0.1"),
            ("192.168.001.001", "192.168.1.1"),
            ("127.1", "127.0.0.1"),
            ("10.1.258", "10.1.1.2"),
            ("0X7f.0.0.0x35", "127.0.0.53"),
            ("167772161", "10.0.0.1"),
            ("0", "127.0.0.1"),
            ("::1%", "[::1]"),
        ] {
            assert_eq!(meaning(typed), format!("1 {meant}:53"));
        }
        for bad in ["08.0.0.1", "1.2.3.256", "256.1", "1.2.3.4.", "1.2.3.4.5", "0x", "+1", "::1#54"]
        {
            assert_eq!(meaning(bad), "", "{bad}");
        }
    }

    #[test]
    fn carriage_returns_alone_end_lines_too() {
        assert_eq!(servers(b"# old Mac\rnameserver 10.0.0.1\r"), ["2 10.0.0.1:53"]);
    }

    #[test]
    fn the_last_search_list_counts_and_options_add_up() {
        let conf = ResolvConf::parse(b"domain a\nsearch b c # d\noptions ndots:5\noptions odd");
        assert_eq!(conf.search, ["b", "c"]);
        assert_eq!(conf.options, ["ndots:5", "odd"]);
    }

    #[test]
    fn servers_beyond_the_limit_are_left_out() {
        let text: String = (1..200).map(|host| format!("nameserver 10.0.0.{host}\n")).collect();
        assert_eq!(servers(text.as_bytes()).len(), MAX_UPSTREAMS);
    }
}
