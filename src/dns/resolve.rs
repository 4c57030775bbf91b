//! The addresses of an upstream or an API server that is given by host name.
//!
//! hickory-resolver does the asking. The callers choose the servers, for each name of a search list
//! anew, because each zone may have its own.

use std::fmt::Display;
use std::io;
use std::iter::once;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;

use super::lookup::{HOSTS_FILE, MAX_HOSTS_MEBIBYTES};
use super::to_hickory;
use super::wire::Name;
use super::wire::to_ascii;
use crate::support::{text, watch};

const SERVER_TIMEOUT: Duration = Duration::from_secs(2);

/// Finds API servers for the Kubernetes client.
pub trait Resolver: Send + Sync {
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>>;
}

/// Where to look for a name's addresses.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Destination {
    /// Nowhere: the override has them.
    Fixed(Vec<IpAddr>),
    /// In the hosts file, and then at each group of servers. A group's next server is asked only
    /// after a failure, but the next group is also asked after NXDOMAIN.
    Groups(Vec<Vec<SocketAddr>>),
}

pub struct Resolved {
    /// Never empty.
    pub addresses: Vec<IpAddr>,
    /// When their TTL ends, if they came from a server.
    pub expires: Option<Instant>,
}

/// `host` as written and then under each search domain, with where to look for each.
pub fn candidates(
    host: &str,
    domains: &[impl Display],
    mut destination: impl FnMut(&Name) -> Destination,
) -> Vec<(Name, Destination)> {
    let longer = domains.iter().map(|domain| format!("{host}.{domain}"));
    let names = once(host.to_owned()).chain(longer).flat_map(|text| text.parse::<Name>());
    names.map(|name| (name.clone(), destination(&name))).collect()
}

/// The addresses of the first candidate that has any. `goes_on` says which errors lead to the next.
pub async fn search(
    candidates: &[(Name, Destination)],
    goes_on: fn(&Name, &io::Error) -> bool,
) -> io::Result<Resolved> {
    let mut first_error = None;
    let (as_written, longer) = candidates.split_at(candidates.len().min(1));
    for batch in [as_written, longer] {
        // All at once, so that silent servers cost one timeout.
        let mut lookups = FuturesOrdered::from_iter(batch.iter().map(addresses));
        for (name, _) in batch {
            match lookups.next().await {
                Some(Err(error)) if goes_on(name, &error) => {
                    first_error = first_error.or(Some(error))
                }
                Some(result) => return result,
                None => break,
            }
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

/// The error is `NotFound` if a server denied the name, or if there was none to ask.
async fn addresses((name, destination): &(Name, Destination)) -> io::Result<Resolved> {
    let groups = match destination {
        Destination::Fixed(fixed) => {
            return Ok(Resolved { addresses: fixed.clone(), expires: None });
        }
        Destination::Groups(groups) => groups,
    };
    let host = name.to_string().trim_end_matches('.').to_owned();
    let wanted = host.clone();
    let listed = tokio::task::spawn_blocking(move || in_hosts_file(&wanted)).await?;
    if !listed.is_empty() {
        return Ok(Resolved { addresses: listed, expires: None });
    }
    let (mut reasons, mut kind) = (Vec::new(), io::ErrorKind::Other);
    for group in groups {
        for &server in group {
            match ask(server, name).await {
                Ok(resolved) => return Ok(resolved),
                Err(error) if error.is_no_records_found() => {
                    let reply = if error.is_nx_domain() { "NXDOMAIN" } else { "with no address" };
                    reasons.push(format!("{server}: it replied {reply}"));
                    kind = io::ErrorKind::NotFound;
                    break;
                }
                Err(error) => reasons.push(format!("{server}: {error}")),
            }
        }
    }
    if reasons.is_empty() {
        reasons.push(format!("it is not in {HOSTS_FILE}, and there is no server to ask"));
        kind = io::ErrorKind::NotFound;
    }
    Err(io::Error::new(kind, format!("cannot resolve {host}: {}", reasons.join("; "))))
}

/// hickory-resolver's own reader keeps the whole file in memory, and stops at a line that is not
/// UTF-8.
fn in_hosts_file(host: &str) -> Vec<IpAddr> {
    let bytes = watch::read(HOSTS_FILE.as_ref(), MAX_HOSTS_MEBIBYTES << 20).unwrap_or_default();
    let is_host = |name: &str| {
        to_ascii(name).is_ok_and(|name| name.trim_end_matches('.').eq_ignore_ascii_case(host))
    };
    let address = |(line, _): (&str, u32)| {
        let mut words = text::words(line.split('#').next()?);
        words.next()?.parse().ok().filter(|_| words.any(is_host))
    };
    let mut found: Vec<IpAddr> = text::lines(&text::decode(&bytes)).filter_map(address).collect();
    found.sort_by_key(IpAddr::is_ipv6);
    found
}

/// One server at a time, because a pool of them shares one timeout, and gives up at REFUSED.
async fn ask(server: SocketAddr, name: &Name) -> Result<Resolved, NetError> {
    let mut name_server = NameServerConfig::udp_and_tcp(server.ip());
    for connection in &mut name_server.connections {
        (connection.port, connection.bind_addr) = (server.port(), link_local_source(server)?);
    }
    let config = ResolverConfig::from_name_servers(vec![name_server]);
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    let options = builder.options_mut();
    options.timeout = SERVER_TIMEOUT;
    options.attempts = 0;
    options.edns0 = false;
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    options.use_hosts_file = ResolveHosts::Never;
    // Its own choice of port would drop the interface from `bind_addr`.
    options.os_port_selection = true;
    let lookup = builder.build()?.lookup_ip(to_hickory(name.as_ref())).await?;
    let addresses: Vec<_> = lookup.iter().collect();
    if addresses.is_empty() {
        return Err("the reply has no address".into());
    }
    Ok(Resolved { addresses, expires: Some(lookup.valid_until()) })
}

/// hickory-resolver takes no interface with a server's address. Binding to our own address on that
/// link has the same effect.
fn link_local_source(server: SocketAddr) -> io::Result<Option<SocketAddr>> {
    if !matches!(server, SocketAddr::V6(v6) if v6.scope_id() != 0) {
        return Ok(None);
    }
    let socket = UdpSocket::bind("[::]:0")?;
    socket.connect(server)?;
    let mut source = socket.local_addr()?;
    source.set_port(0);
    Ok(Some(source))
}
