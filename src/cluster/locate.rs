//! Finding an API server that is given by host name.
//!
//! The system's resolver is often unloop itself, which may have no answer until it has reached that
//! very server. So other name servers are asked directly.

use std::io;
use std::net::{IpAddr, SocketAddr};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;

use crate::lookup::RESOLV_CONFS;
use crate::wire::Name;
use crate::{lookup, watch};

const MAX_FILE_SIZE: u64 = 1 << 20;
const DNS_PORT: u16 = 53;

static UPSTREAMS: Mutex<Vec<(Name, SocketAddr)>> = Mutex::new(Vec::new());

/// Offers the daemon's plain DNS upstreams, each with its zone, for finding API servers.
pub fn resolve_through(upstreams: Vec<(Name, SocketAddr)>) {
    *UPSTREAMS.lock() = upstreams;
}

/// The addresses of `host`. The list is never empty.
pub async fn addresses(host: &str) -> io::Result<Vec<IpAddr>> {
    if let Some(address) = own_cluster_address(host) {
        return Ok(vec![address]);
    }
    let system = SystemResolver::read();
    let error = match first_answer(&[host.to_owned()], &system).await {
        Err(error) if !host.ends_with('.') => error,
        result => return result,
    };
    let longer: Vec<_> = system.search.iter().map(|domain| format!("{host}.{domain}")).collect();
    first_answer(&longer, &system).await.map_err(|_| error)
}

/// A pod's environment has the address behind `kubernetes.default.svc`.
fn own_cluster_address(host: &str) -> Option<IpAddr> {
    let is_own = matches!(host, "kubernetes.default" | "kubernetes.default.svc")
        || host.starts_with("kubernetes.default.svc.");
    std::env::var("KUBERNETES_SERVICE_HOST").ok().filter(|_| is_own)?.parse().ok()
}

/// Asks everyone at once, so that silent servers cost one wait, but heeds them in order.
async fn first_answer(hosts: &[String], system: &SystemResolver) -> io::Result<Vec<IpAddr>> {
    let mut lookups = FuturesOrdered::new();
    for host in hosts {
        let servers = servers_for(host, &UPSTREAMS.lock(), &system.servers);
        // The first lookup, with no server, is of the hosts file alone.
        for server in std::iter::once(None).chain(servers.into_iter().map(Some)) {
            lookups.push_back(async move { lookup::addresses(host, server.as_slice()).await });
        }
    }
    let mut last_error = io::ErrorKind::NotFound.into();
    while let Some(result) = lookups.next().await {
        match result {
            Ok(addresses) => return Ok(addresses),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// The upstreams that a query for `host` would reach, then the system's name servers.
fn servers_for(
    host: &str,
    upstreams: &[(Name, SocketAddr)],
    system: &[SocketAddr],
) -> Vec<SocketAddr> {
    let Ok(name) = host.parse::<Name>() else { return Vec::new() };
    let serving = |zone| upstreams.iter().filter(move |(served, _)| served.as_ref() == zone);
    let nearest = name.as_ref().ancestors().find(|&zone| serving(zone).next().is_some());
    let mut servers = Vec::new();
    for server in nearest.into_iter().flat_map(serving).map(|(_, server)| server).chain(system) {
        if !servers.contains(server) {
            servers.push(*server);
        }
    }
    servers
}

#[derive(Default)]
struct SystemResolver {
    servers: Vec<SocketAddr>,
    search: Vec<String>,
}

impl SystemResolver {
    fn read() -> Self {
        let mut system = Self::default();
        for bytes in RESOLV_CONFS.iter().flat_map(|path| watch::read(path.as_ref(), MAX_FILE_SIZE)) {
            String::from_utf8_lossy(&bytes).lines().for_each(|line| system.add(line));
        }
        system
    }

    fn add(&mut self, line: &str) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
        match words.next() {
            Some("nameserver") => {
                let address = words.next().and_then(|word| word.parse().ok());
                self.servers.extend(address.map(|ip| SocketAddr::new(ip, DNS_PORT)));
            }
            Some("search" | "domain") => self.search.extend(words.map(str::to_owned)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_goes_only_to_the_upstreams_of_its_nearest_zone() {
        let server = |last| SocketAddr::from(([192, 0, 2, last], 53));
        let upstreams = [(".", 1), ("corp.test", 2), ("corp.test", 3), ("other.test", 4)]
            .map(|(zone, last)| (zone.parse().unwrap(), server(last)));
        let system = [server(3), server(9)];
        assert_eq!(servers_for("api.corp.test", &upstreams, &system), [2, 3, 9].map(server));
        assert_eq!(servers_for("api.test", &upstreams, &system), [1, 3, 9].map(server));
    }
}
