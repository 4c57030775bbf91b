//! Finding an API server that is given by host name.
//!
//! The system's resolver is often unloop itself, which may have no answer until it has reached that
//! very server. So other name servers are asked directly.

use std::io;
use std::net::{IpAddr, SocketAddr};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;

use crate::dns::lookup::{self, Destination, RESOLV_CONFS, Routes};
use crate::dns::wire::Name;
use crate::support::watch;

const MAX_FILE_SIZE: u64 = 1 << 20;
const DNS_PORT: u16 = 53;

static ROUTES: Mutex<Option<Routes>> = Mutex::new(None);

/// Offers the daemon's routes for finding API servers.
pub fn resolve_through(routes: Routes) {
    *ROUTES.lock() = Some(routes);
}

/// The addresses of `host`. The list is never empty.
pub async fn addresses(host: &str) -> io::Result<Vec<IpAddr>> {
    if let Some(address) = own_cluster_address(host) {
        return Ok(vec![address]);
    }
    let system = tokio::task::spawn_blocking(SystemResolver::read).await?;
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

/// Asks for every name at once, so that silent servers cost one wait, but heeds them in order.
async fn first_answer(hosts: &[String], system: &SystemResolver) -> io::Result<Vec<IpAddr>> {
    let mut lookups: FuturesOrdered<_> =
        hosts.iter().map(|host| along_route(host, system)).collect();
    let mut last_error = io::ErrorKind::NotFound.into();
    while let Some(result) = lookups.next().await {
        match result {
            Ok(addresses) => return Ok(addresses),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

async fn along_route(host: &str, system: &SystemResolver) -> io::Result<Vec<IpAddr>> {
    let routes = ROUTES.lock().clone();
    let destination =
        routes.zip(host.parse::<Name>().ok()).map(|(routes, name)| routes(name.as_ref()));
    match destination.unwrap_or(Destination::First(Vec::new())) {
        Destination::Fixed(addresses) => Ok(addresses),
        Destination::Only(servers) => lookup::addresses(host, &[&servers]).await,
        Destination::First(servers) => {
            let others = system.servers.chunks(1).filter(|one| !servers.contains(&one[0]));
            let groups: Vec<_> = [&servers[..]].into_iter().chain(others).collect();
            lookup::addresses(host, &groups).await
        }
    }
}

#[derive(Default)]
struct SystemResolver {
    servers: Vec<SocketAddr>,
    search: Vec<String>,
}

impl SystemResolver {
    fn read() -> Self {
        let mut system = Self::default();
        for bytes in RESOLV_CONFS.iter().flat_map(|path| watch::read(path.as_ref(), MAX_FILE_SIZE))
        {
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
