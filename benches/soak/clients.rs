//! Well-behaved clients. They ask once, with no retry, and every reply is checked.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::client::Client;
use crate::common::dns::{Query, Type};
use crate::common::names::{Name, mix};
use crate::common::{interrupt, loopback};
use crate::fixture::Fixture;
use crate::report::Count;

/// A stub resolver's usual timeout.
const TIMEOUT: Duration = Duration::from_secs(5);
const CLIENTS: usize = 200;
const POPULAR_NAMES: u64 = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Needs neither an upstream nor a new descriptor, so it must never fail.
    LocalNames,
    PopularNames,
    NewNames,
    Tcp,
    Scrapes,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::LocalNames, Self::PopularNames, Self::NewNames, Self::Tcp, Self::Scrapes];

    pub fn keep_asking(self, fixture: &Fixture) -> Result<Vec<Count>> {
        let (name, pause) = match self {
            Self::LocalNames => ("Names from `hosts`", Duration::from_millis(2)),
            Self::PopularNames => ("Popular names", Duration::from_micros(200)),
            Self::NewNames => ("New names", Duration::from_micros(200)),
            Self::Tcp => ("Queries over TCP", Duration::from_millis(2)),
            Self::Scrapes => ("Scrapes of `/metrics`", Duration::from_millis(500)),
        };
        let mut count = Count::new(name);
        let mut client = None;
        for number in (0..).take_while(|_| fixture.is_running()) {
            let start = Instant::now();
            let (is_answered, lacked_descriptors) =
                fixture.noting_descriptor_outage(|| self.ask(fixture, &mut client, number));
            let tolerated = lacked_descriptors && self != Self::LocalNames;
            count.record(fixture, is_answered?, tolerated, start.elapsed());
            interrupt::sleep(pause)?;
        }
        Ok(vec![count])
    }

    fn ask(self, fixture: &Fixture, client: &mut Option<Client>, number: u64) -> Result<bool> {
        const QUERIES_PER_SOCKET: u64 = 20;
        let random = mix(number);
        let name = match self {
            Self::Scrapes => return Ok(scrape(fixture).unwrap_or(false)),
            Self::LocalNames => None,
            Self::NewNames => Some(Name::fresh()),
            Self::Tcp if number.is_multiple_of(2) => Some(Name::fresh()),
            Self::Tcp | Self::PopularNames => Some(Name::numbered(random % POPULAR_NAMES)),
        };
        let query = match name {
            None => Query::local("node-1", Ipv4Addr::new(192, 0, 2, 1)),
            Some(name) if random >> 63 == 0 => Query::a(&name),
            Some(name) => Query::new(&name, Type::Aaaa).with_edns(),
        };
        if !number.is_multiple_of(QUERIES_PER_SOCKET)
            && let Some(open) = client
        {
            let is_answered = open.is_answered(&query)?;
            // A server may close a connection between queries, and the client then opens another.
            if is_answered || !open.was_closed() {
                client.take_if(|_| !is_answered);
                return Ok(is_answered);
            }
        }
        let connect = if self == Self::Tcp { Client::tcp } else { Client::udp };
        *client = connect(random as usize % CLIENTS, fixture.server.address(), TIMEOUT).ok();
        let is_answered = client.as_mut().map_or(Ok(false), |it| it.is_answered(&query))?;
        client.take_if(|_| !is_answered);
        Ok(is_answered)
    }
}

fn scrape(fixture: &Fixture) -> std::io::Result<bool> {
    let mut stream = loopback::tcp_client(0, fixture.http.metrics)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: unloop\r\nConnection: close\r\n\r\n")?;
    let mut page = String::new();
    stream.read_to_string(&mut page)?;
    // The log would miss a panic while writes fail.
    let has_no_panic = page.contains("\ncoredns_panics_total 0\n");
    Ok(page.starts_with("HTTP/1.1 200")
        && page.contains("coredns_dns_requests_total")
        && has_no_panic)
}
