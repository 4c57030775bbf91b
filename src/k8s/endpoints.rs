//! `k8s://` upstreams: the ready endpoints of a Service, on its DNS port.
//!
//! While none is ready, terminating endpoints that still serve are used, as kube-proxy uses them.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ahash::RandomState;
use data_encoding::HEXLOWER;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Notify;

use super::objects::{Port, SERVICE_NAME_LABEL, Transport, UpstreamSlice};
use super::saved::Saved;
use super::{Access, ApiContext, ApiServer, Index, Limits, Reflector, Selection, ServiceRef};
use crate::support::log;
use crate::support::task::Task;

const DNS_PORT: u16 = 53;
/// Each upstream is probed, so a large Service is used only in part. CoreDNS has this limit too.
const MAX_ENDPOINTS: usize = 15;

/// A Service's DNS endpoints, followed until this is dropped.
pub struct ServiceEndpoints {
    current: Arc<Mutex<Current>>,
    _tasks: [Task; 2],
}

#[derive(Clone, PartialEq)]
struct Current {
    addresses: Vec<SocketAddr>,
    problem: Option<String>,
}

impl ServiceEndpoints {
    /// Starts from the endpoints that were last saved, and signals `changed` on each change.
    pub fn follow(service: &ServiceRef, context: &Arc<ApiContext>, changed: Arc<Notify>) -> Self {
        let access = Access::of(service.kubeconfig.as_deref());
        let server = Arc::new(ApiServer::new(access, Limits::default(), context.clone()));
        let selection = Selection {
            namespace: Some(service.namespace.clone()),
            name: None,
            labels: Some(format!("{SERVICE_NAME_LABEL}={}", service.name)),
        };
        let (saved, order) = (Saved::new(context, &file_name(service)), RandomState::new());
        let addresses = arrange(saved.load(), &order);
        let current = Arc::new(Mutex::new(Current { addresses, problem: None }));
        let reflector = Arc::new(Reflector::default());
        let following = Task::spawn(reflector.clone().follow(server, selection));
        let name = format!("k8s://{}/{}", service.namespace, service.name);
        let publishing = publish(name, reflector, saved, order, current.clone(), changed);
        Self { current, _tasks: [following, Task::spawn(publishing)] }
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.current.lock().addresses.clone()
    }

    /// Why the endpoints may be out of date, or why there are none.
    pub fn problem(&self) -> Option<String> {
        self.current.lock().problem.clone()
    }
}

/// Two clusters may well have a Service of the same name, so the kubeconfig's path counts too.
fn file_name(ServiceRef { namespace, name, kubeconfig }: &ServiceRef) -> String {
    let cluster = kubeconfig.as_ref().map_or("in-cluster".to_owned(), |path| {
        HEXLOWER.encode(&digest(&SHA256, path.as_os_str().as_encoded_bytes()).as_ref()[..6])
    });
    format!("{namespace}.{name}.{cluster}.endpoints")
}

/// Turns each change of the reflector into addresses, and saves them.
async fn publish(
    name: String,
    reflector: Arc<Reflector<OwnSlices>>,
    saved: Saved,
    order: RandomState,
    current: Arc<Mutex<Current>>,
    changed: Arc<Notify>,
) {
    let progress = &reflector.progress;
    loop {
        progress.changed.notified().await;
        let before = current.lock().clone();
        let (addresses, why_empty) = if progress.is_complete() {
            match reflector.read().addresses() {
                Ok(addresses) => (arrange(addresses, &order), None),
                Err(why_empty) => (Vec::new(), Some(why_empty)),
            }
        } else {
            (before.addresses.clone(), None)
        };
        let watch_problem = progress.problem();
        let problem = watch_problem.as_deref().or(why_empty).map(|text| format!("{name}: {text}"));
        let now = Current { addresses, problem };
        // The watch logs its own problems.
        if let (None, Some(problem)) = (&watch_problem, &now.problem)
            && now.problem != before.problem
        {
            log::warning!("plugin/kubernetes: {problem}");
        }
        if now != before {
            *current.lock() = now.clone();
            changed.notify_one();
        }
        if now.addresses != before.addresses {
            saved.store(&now.addresses).await;
        }
    }
}

/// Upstreams are tried in order. Each process has an order of its own, which spreads a cluster's
/// nodes over the endpoints, and keeps to it as endpoints come and go.
fn arrange(mut addresses: Vec<SocketAddr>, order: &RandomState) -> Vec<SocketAddr> {
    addresses.sort_by_key(|address| (address.is_ipv6(), order.hash_one(address)));
    addresses.dedup();
    addresses.truncate(MAX_ENDPOINTS);
    addresses
}

#[derive(Default)]
struct OwnSlices(Vec<Arc<UpstreamSlice>>);

impl OwnSlices {
    fn addresses(&self) -> Result<Vec<SocketAddr>, &'static str> {
        let mut addresses = self.on_dns_port(|slice| &slice.ready);
        if addresses.is_empty() {
            addresses = self.on_dns_port(|slice| &slice.terminating);
        }
        match (self.0.is_empty(), addresses.is_empty()) {
            (true, _) => Err("the Service has no ready endpoints, or does not exist"),
            (_, true) => Err("the Service has no DNS port: name one of its ports `dns`"),
            _ => Ok(addresses),
        }
    }

    fn on_dns_port(&self, chosen: fn(&UpstreamSlice) -> &[IpAddr]) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for slice in &self.0 {
            let Some(port) = dns_port(&slice.ports) else { continue };
            addresses.extend(chosen(slice).iter().map(|&address| SocketAddr::new(address, port)));
        }
        addresses
    }
}

impl Index for OwnSlices {
    type Object = UpstreamSlice;

    fn insert(&mut self, slice: &Arc<UpstreamSlice>) {
        self.0.push(slice.clone());
    }

    fn remove(&mut self, slice: &Arc<UpstreamSlice>) {
        self.0.retain(|known| !Arc::ptr_eq(known, slice));
    }
}

/// A slice has the name of each of the Service's ports, but the number of the pod's. Going by that
/// alone saves needing permission to read the Service.
fn dns_port(ports: &[Port]) -> Option<u16> {
    let is_udp = |port: &&Port| port.transport == Transport::Udp;
    let has_udp = ports.iter().any(|port| is_udp(&port));
    let candidates: Vec<_> = ports.iter().filter(|port| is_udp(port) || !has_udp).collect();
    let first = |wanted: fn(&Port) -> bool| candidates.iter().find(|port| wanted(port));
    let port = first(|port| &*port.name == "dns")
        .or_else(|| first(|port| port.number == Some(DNS_PORT)))
        .or_else(|| first(|port| port.name.split('-').any(|word| matches!(word, "dns" | "53"))))
        .or(candidates.first().filter(|_| candidates.len() == 1))?;
    Some(port.number.unwrap_or(DNS_PORT))
}

#[cfg(test)]
mod tests {
    use Transport::{Tcp, Udp};

    use super::*;

    #[test]
    fn the_dns_port_is_told_from_the_others() {
        let chosen = |ports: &[(&str, Transport, u16)]| {
            let port = |&(name, transport, number): &(&str, _, _)| Port {
                name: name.into(),
                transport,
                number: Some(number),
            };
            dns_port(&ports.iter().map(port).collect::<Vec<_>>())
        };
        assert_eq!(
            chosen(&[("metrics", Tcp, 9153), ("a", Udp, 53), ("dns", Udp, 8053)]),
            Some(8053)
        );
        assert_eq!(chosen(&[("stats", Udp, 8125), ("a", Udp, 53)]), Some(53));
        assert_eq!(chosen(&[("stats", Udp, 8125), ("udp-53", Udp, 1053)]), Some(1053));
        assert_eq!(chosen(&[("metrics", Tcp, 9153), ("a", Udp, 5353)]), Some(5353));
        assert_eq!(chosen(&[("metrics", Tcp, 9153), ("dns-tcp", Tcp, 5353)]), Some(5353));
        assert_eq!(chosen(&[("http", Tcp, 80), ("https", Tcp, 443)]), None);
    }

    #[test]
    fn the_order_survives_a_change_of_endpoints() {
        let order = RandomState::new();
        let all: Vec<_> = (1..=40).map(|last| SocketAddr::from(([10, 0, 0, last], 53))).collect();
        let before = arrange([all.clone(), all.clone()].concat(), &order);
        assert_eq!(before.len(), MAX_ENDPOINTS);
        let after =
            arrange(all.into_iter().rev().filter(|one| *one != before[0]).collect(), &order);
        assert_eq!(after[..MAX_ENDPOINTS - 1], before[1..]);
    }
}
