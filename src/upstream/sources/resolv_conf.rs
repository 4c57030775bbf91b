//! resolv.conf files, read as forgivingly as libc reads them.

use std::io;
use std::path::Path;

use super::address::{Endpoint, MAX_UPSTREAMS, Scheme, Target};
use crate::support::watch;

const MAX_SIZE: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvConf {
    /// Each server, once, with the number of its line. Any beyond [`MAX_UPSTREAMS`] are left out.
    pub nameservers: Vec<(Endpoint, u32)>,
    pub search: Vec<String>,
    pub options: Vec<String>,
}

impl ResolvConf {
    pub fn read(path: &Path) -> io::Result<Self> {
        watch::read(path, MAX_SIZE).map(|bytes| Self::parse(&bytes))
    }

    /// Lines that mean nothing are skipped, so this cannot fail.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut conf = Self::default();
        let text = String::from_utf8_lossy(bytes);
        let lines = text.trim_start_matches('\u{feff}').split(char::from(watch::line_end(bytes)));
        for (line, number) in lines.zip(1..) {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next().unwrap_or_default().to_ascii_lowercase().as_str() {
                "nameserver" => conf.add_server(words.next().unwrap_or_default(), number),
                // These two replace each other: the last one counts.
                "search" => conf.search = words.map(str::to_owned).collect(),
                "domain" => conf.search = words.take(1).map(str::to_owned).collect(),
                "options" => conf.options.extend(words.map(str::to_owned)),
                _ => {}
            }
        }
        conf
    }

    fn add_server(&mut self, address: &str, line: u32) {
        if let Ok(Target::Server(server)) = address.parse()
            && server.scheme == Scheme::Dns
            && self.nameservers.len() < MAX_UPSTREAMS
            && self.nameservers.iter().all(|(known, _)| *known != server)
        {
            self.nameservers.push((server, line));
        }
    }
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
