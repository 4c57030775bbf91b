//! The ways in which queries look objects up. A change touches only that object's own entries.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use ahash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;
use smallvec::SmallVec;

use super::objects::{Metadata, NamedPod, Namespace, Pod, Service, ServiceName, Slice};
use super::{Index, PortGroup};
use crate::support::metrics::{Buckets, Family, Histogram, Registry};

static PROGRAMMING_DURATION: Family<Histogram> = Family::histogram(
    "coredns_kubernetes_dns_programming_duration_seconds",
    "Time from a change of endpoints in the cluster until answers show it",
    &["service_kind"],
    &Buckets::nanoseconds(&Buckets::doubling::<20>(1_000_000)),
);

#[derive(Default)]
pub struct Namespaces(HashSet<Box<[u8]>>);

impl Namespaces {
    pub fn contains(&self, name: &[u8]) -> bool {
        self.0.contains(name)
    }
}

impl Index for Namespaces {
    type Object = Namespace;

    fn insert(&mut self, namespace: &Arc<Namespace>) {
        self.0.insert(namespace.0.clone());
    }

    fn remove(&mut self, namespace: &Arc<Namespace>) {
        self.0.remove(&namespace.0);
    }
}

#[derive(Default)]
pub struct Services {
    by_name: HashMap<ServiceName, Arc<Service>>,
    by_address: ByAddress<Service>,
}

impl Services {
    /// `name` is as [`ServiceName::wire`] gives it.
    pub fn named(&self, name: &[u8]) -> Option<&Service> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = &Service> {
        self.by_address.get(&address)
    }
}

impl Index for Services {
    type Object = Service;

    fn insert(&mut self, service: &Arc<Service>) {
        self.by_name.insert(service.name.clone(), service.clone());
        service.cluster_addresses().iter().for_each(|&ip| self.by_address.insert(ip, service));
    }

    fn remove(&mut self, service: &Arc<Service>) {
        self.by_name.remove(&service.name);
        service.cluster_addresses().iter().for_each(|&ip| self.by_address.remove(ip, service));
    }
}

#[derive(Default)]
pub struct Slices {
    by_service: HashMap<ServiceName, ServiceSlices>,
    by_address: ByAddress<Slice>,
}

#[derive(Default)]
struct ServiceSlices {
    slices: SmallVec<[Arc<Slice>; 1]>,
    /// Without pod names and with them. The first query after a change makes these, because the
    /// endpoints of most Services are never asked for.
    port_groups: [OnceLock<Box<[PortGroup]>>; 2],
}

impl Slices {
    pub fn has_any(&self, service: &ServiceName) -> bool {
        self.by_service.contains_key(service)
    }

    pub fn port_groups(&self, service: &ServiceName, use_pod_names: bool) -> &[PortGroup] {
        let Some(own) = self.by_service.get(service) else { return &[] };
        own.port_groups[usize::from(use_pod_names)]
            .get_or_init(|| PortGroup::all_of(&own.slices, use_pod_names))
    }

    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = &Slice> {
        self.by_address.get(&address)
    }
}

impl Index for Slices {
    type Object = Slice;

    fn insert(&mut self, slice: &Arc<Slice>) {
        let own = self.by_service.entry(slice.service.clone()).or_default();
        own.slices.push(slice.clone());
        own.port_groups = Default::default();
        slice.addresses().for_each(|address| self.by_address.insert(address, slice));
    }

    fn remove(&mut self, slice: &Arc<Slice>) {
        if let Some(own) = self.by_service.get_mut(&slice.service) {
            own.slices.retain(|member| !Arc::ptr_eq(member, slice));
            own.port_groups = Default::default();
            if own.slices.is_empty() {
                self.by_service.remove(&slice.service);
            }
        }
        slice.addresses().for_each(|address| self.by_address.remove(address, slice));
    }

    fn observe_change(metrics: &Registry, metadata: &Metadata) {
        let Some(Ok(time)) =
            metadata.annotations.change_time.as_deref().map(str::parse::<Timestamp>)
        else {
            return;
        };
        let headless = metadata.labels.get("service.kubernetes.io/headless");
        let kind = headless.map_or("cluster_ip", |_| "headless_with_selector");
        let delay = SystemTime::from(time).elapsed().unwrap_or_default();
        PROGRAMMING_DURATION.with(metrics, &[kind]).observe_duration(delay);
    }
}

#[derive(Default)]
pub struct Pods(ByAddress<Pod>);

impl Pods {
    pub fn contains(&self, address: IpAddr, namespace: &[u8]) -> bool {
        self.0.get(&address).any(|pod| *pod.namespace == *namespace)
    }
}

impl Index for Pods {
    type Object = Pod;

    fn insert(&mut self, pod: &Arc<Pod>) {
        self.0.insert(pod.address, pod);
    }

    fn remove(&mut self, pod: &Arc<Pod>) {
        self.0.remove(pod.address, pod);
    }
}

#[derive(Default)]
pub struct NamedPods(ByAddress<NamedPod>);

impl NamedPods {
    pub fn at(&self, address: IpAddr) -> impl Iterator<Item = &NamedPod> {
        self.0.get(&address)
    }
}

impl Index for NamedPods {
    type Object = NamedPod;

    fn insert(&mut self, named: &Arc<NamedPod>) {
        self.0.insert(named.pod.address, named);
    }

    fn remove(&mut self, named: &Arc<NamedPod>) {
        self.0.remove(named.pod.address, named);
    }
}

/// Objects by address. That is nearly always unique, in which case it costs no allocation.
struct ByAddress<T>(HashMap<IpAddr, SmallVec<[Arc<T>; 1]>>);

impl<T> Default for ByAddress<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> ByAddress<T> {
    fn get(&self, key: &IpAddr) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0.get(key).into_iter().flatten().map(Arc::as_ref)
    }

    fn insert(&mut self, key: IpAddr, object: &Arc<T>) {
        self.0.entry(key).or_default().push(object.clone());
    }

    fn remove(&mut self, key: IpAddr, object: &Arc<T>) {
        if let Entry::Occupied(mut group) = self.0.entry(key) {
            group.get_mut().retain(|member| !Arc::ptr_eq(member, object));
            if group.get().is_empty() {
                group.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_address_lasts_until_its_last_holder_goes() {
        let address = IpAddr::from([10, 0, 0, 1]);
        let twins = [(); 2].map(|()| Arc::new(Pod { address, namespace: (*b"shop").into() }));
        let mut pods = Pods::default();
        twins.iter().for_each(|pod| pods.insert(pod));
        pods.remove(&twins[0]);
        assert!(pods.contains(address, b"shop") && !pods.contains(address, b"other"));
        pods.remove(&twins[1]);
        assert!(pods.0.0.is_empty());
    }
}
