//! Cluster objects, cut down to what DNS needs.
//!
//! [`ObjectJson`] names only the fields in use, so the rest is skipped without being built. Each
//! kind has a compact form that is kept. A value that makes no sense is left out rather than
//! refused: one odd object must not stop a whole list.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Label;
use crate::dns::wire::Name;

/// The label that ties an EndpointSlice to its Service.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

pub trait Object: PartialEq + Send + Sync + Sized + 'static {
    const GROUP_PATH: &str = "/api/v1";
    const PLURAL: &str;
    /// A field selector for the objects that can matter.
    const FIELDS: Option<&str> = None;

    /// `None` if the object has no bearing on DNS.
    fn compact(json: ObjectJson) -> Option<Self>;
}

/// An object of any kind. The fields of other kinds stay empty.
#[derive(Deserialize)]
pub struct ObjectJson {
    pub metadata: Metadata,
    #[serde(default)]
    spec: ServiceSpec,
    endpoints: Option<Vec<EndpointJson>>,
    ports: Option<Vec<PortJson>>,
    status: Option<Status>,
    pub data: Option<super::Keys>,
    #[serde(rename = "binaryData")]
    pub binary_data: Option<super::Keys>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: Annotations,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "endpoints.kubernetes.io/last-change-trigger-time")]
    pub change_time: Option<String>,
}

/// A Service's name and namespace as two wire-format labels, just as a query has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceName(Arc<[u8]>);

impl ServiceName {
    fn new(name: &str, namespace: &str) -> Option<Self> {
        let name = Name::from_labels([name, namespace]).ok()?;
        Some(Self(name.as_ref().wire().split_last()?.1.into()))
    }

    pub fn wire(&self) -> &[u8] {
        &self.0
    }

    pub fn namespace(&self) -> &[u8] {
        &self.0[usize::from(self.0[0]) + 2..]
    }
}

impl Borrow<[u8]> for ServiceName {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
    Sctp,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    /// Empty if it has none.
    pub name: Box<str>,
    pub transport: Transport,
    /// `None` stands for all ports, which no SRV record can say.
    pub number: Option<u16>,
}

impl Port {
    /// Whether it is the port of `_name._transport`.
    pub fn is(&self, name: &[u8], transport: &[u8]) -> bool {
        let own: &[u8] = match self.transport {
            Transport::Tcp => b"tcp",
            Transport::Udp => b"udp",
            Transport::Sctp => b"sctp",
            Transport::Other => return false,
        };
        own == transport && self.name.as_bytes() == name
    }
}

#[derive(Default, Deserialize)]
struct PortJson {
    name: Option<Box<str>>,
    protocol: Option<Transport>,
    port: Option<i64>,
}

/// Never empty: an object without ports still has addresses, so it gets one without a number.
fn compact_ports(ports: Option<Vec<PortJson>>) -> Box<[Port]> {
    let ports =
        ports.filter(|ports| !ports.is_empty()).unwrap_or_else(|| vec![PortJson::default()]);
    let compact = |port: PortJson| Port {
        name: port.name.unwrap_or_default(),
        transport: port.protocol.unwrap_or_default(),
        number: port.port.and_then(|number| number.try_into().ok()),
    };
    ports.into_iter().map(compact).collect()
}

#[derive(PartialEq)]
pub struct Namespace(pub Box<[u8]>);

impl Object for Namespace {
    const PLURAL: &str = "namespaces";

    fn compact(json: ObjectJson) -> Option<Self> {
        Some(Self(json.metadata.name.into_bytes().into()))
    }
}

#[derive(Debug, PartialEq)]
pub struct Service {
    pub name: ServiceName,
    pub kind: ServiceKind,
    pub external: Option<Box<External>>,
}

/// How a Service is reached from outside its cluster.
#[derive(Debug, PartialEq)]
pub struct External {
    pub target: ExternalTarget,
    pub ports: Box<[Port]>,
}

#[derive(Debug, PartialEq)]
pub enum ExternalTarget {
    /// Its external addresses and those of its load balancers. Sorted, and each once.
    Addresses(Box<[IpAddr]>),
    /// The first load balancer's name, if there is no address.
    Host(Name),
}

impl ExternalTarget {
    fn of(addresses: &[String], status: Option<Status>) -> Option<Self> {
        let balancers = status.and_then(|it| it.load_balancer?.ingress).unwrap_or_default();
        let texts = addresses.iter().chain(balancers.iter().flat_map(|it| &it.ip));
        let addresses: BTreeSet<IpAddr> = texts.flat_map(|text| text.parse()).collect();
        if addresses.is_empty() {
            return balancers
                .iter()
                .find_map(|it| it.hostname.as_ref()?.parse().ok())
                .map(Self::Host);
        }
        Some(Self::Addresses(addresses.into_iter().collect()))
    }
}

#[derive(Debug, PartialEq)]
pub enum ServiceKind {
    /// The addresses are sorted.
    ClusterIp {
        addresses: Box<[IpAddr]>,
        ports: Box<[Port]>,
    },
    Headless,
    ExternalName(Name),
}

impl Service {
    pub fn cluster_addresses(&self) -> &[IpAddr] {
        match &self.kind {
            ServiceKind::ClusterIp { addresses, .. } => addresses,
            _ => &[],
        }
    }

    pub fn external_addresses(&self) -> &[IpAddr] {
        match self.external.as_ref().map(|external| &external.target) {
            Some(ExternalTarget::Addresses(addresses)) => addresses,
            Some(ExternalTarget::Host(_)) | None => &[],
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Option<Vec<String>>,
    #[serde(rename = "externalName")]
    external_name: String,
    #[serde(rename = "externalIPs")]
    external_ips: Option<Vec<String>>,
    ports: Option<Vec<PortJson>>,
}

impl Object for Service {
    const PLURAL: &str = "services";

    fn compact(ObjectJson { metadata, spec, status, .. }: ObjectJson) -> Option<Self> {
        let ports = compact_ports(spec.ports);
        let target = ExternalTarget::of(&spec.external_ips.unwrap_or_default(), status);
        let external = target.map(|target| Box::new(External { target, ports: ports.clone() }));
        let kind = if spec.kind == "ExternalName" {
            // The API server accepts an IP address as an external name, but it is no host name.
            let is_name = spec.external_name.parse::<IpAddr>().is_err();
            ServiceKind::ExternalName(spec.external_name.parse().ok().filter(|_| is_name)?)
        } else if spec.cluster_ip == "None" {
            ServiceKind::Headless
        } else {
            let addresses = spec.cluster_ips.unwrap_or_else(|| vec![spec.cluster_ip]);
            let mut addresses: Box<[_]> = addresses.iter().flat_map(|text| text.parse()).collect();
            addresses.sort_unstable();
            ServiceKind::ClusterIp { addresses, ports }
        };
        Some(Self { name: ServiceName::new(&metadata.name, &metadata.namespace)?, kind, external })
    }
}

/// The ready endpoints of an EndpointSlice, if it has any.
#[derive(Debug, PartialEq)]
pub struct Slice {
    pub service: ServiceName,
    pub ports: Box<[Port]>,
    /// Sorted by address.
    pub endpoints: Box<[Endpoint]>,
    /// The topology zones that they are in, in lower case.
    pub zones: Box<[Box<str>]>,
}

impl Slice {
    /// Each once.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.endpoints.chunk_by(|a, b| a.address == b.address).map(|same| same[0].address)
    }

    pub fn zone_of(&self, endpoint: &Endpoint) -> Option<&str> {
        Some(self.zones.get(usize::from(endpoint.zone?))?)
    }

    pub fn endpoints_at(&self, address: IpAddr) -> impl Iterator<Item = &Endpoint> {
        let first = self.endpoints.partition_point(|endpoint| endpoint.address < address);
        self.endpoints[first..].iter().take_while(move |endpoint| endpoint.address == address)
    }
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    /// Its host name, or else its pod's name. Always a valid label, in lower case.
    name: Option<Box<str>>,
    is_pod_name: bool,
    /// A position in its slice's `zones`.
    zone: Option<u16>,
}

impl Endpoint {
    pub fn label(&self, use_pod_names: bool) -> Label<'_> {
        let name = self.name.as_deref().filter(|_| use_pod_names || !self.is_pod_name);
        name.map_or(Label::Dashed(self.address), Label::Given)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EndpointJson {
    addresses: Option<Vec<String>>,
    conditions: Conditions,
    hostname: Option<Box<str>>,
    target_ref: Option<Reference>,
    zone: Option<String>,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

/// The defaults are those of the API.
impl Conditions {
    fn is_ready(&self) -> bool {
        self.ready.unwrap_or(true)
    }

    fn serves_while_terminating(&self) -> bool {
        self.serving.unwrap_or(true) && self.terminating.unwrap_or(false)
    }
}

#[derive(Deserialize)]
struct Reference {
    name: Option<Box<str>>,
}

impl EndpointJson {
    /// Adds its topology zone to `zones`, if that lacks it.
    fn compact(self, zones: &mut Vec<Box<str>>) -> impl Iterator<Item = Endpoint> + use<> {
        let zone = self.zone.and_then(|zone| {
            let known = zones.iter().position(|known| known.eq_ignore_ascii_case(&zone));
            let position = known.unwrap_or_else(|| {
                zones.push(zone.to_ascii_lowercase().into());
                zones.len() - 1
            });
            position.try_into().ok()
        });
        let is_pod_name = self.hostname.is_none();
        let name = self.hostname.or_else(|| self.target_ref?.name);
        let name = name.filter(|name| (1..64).contains(&name.len()) && !name.contains('.'));
        let name = name.map(|name| name.to_ascii_lowercase().into_boxed_str());
        let addresses = self.addresses.filter(|_| self.conditions.is_ready());
        addresses.into_iter().flatten().filter_map(move |address| {
            Some(Endpoint { address: address.parse().ok()?, name: name.clone(), is_pod_name, zone })
        })
    }
}

impl Object for Slice {
    const GROUP_PATH: &str = "/apis/discovery.k8s.io/v1";
    const PLURAL: &str = "endpointslices";

    fn compact(ObjectJson { metadata, endpoints, ports, .. }: ObjectJson) -> Option<Self> {
        let service =
            ServiceName::new(metadata.labels.get(SERVICE_NAME_LABEL)?, &metadata.namespace)?;
        let mut zones = Vec::new();
        let mut endpoints: Box<[_]> =
            endpoints?.into_iter().flat_map(|endpoint| endpoint.compact(&mut zones)).collect();
        endpoints.sort_by_key(|endpoint| endpoint.address);
        (!endpoints.is_empty()).then(|| Self {
            service,
            ports: compact_ports(ports),
            endpoints,
            zones: zones.into(),
        })
    }
}

/// The addresses in an EndpointSlice that queries can be forwarded to, if it has any.
#[derive(PartialEq)]
pub struct UpstreamSlice {
    pub ports: Box<[Port]>,
    pub ready: Box<[IpAddr]>,
    /// The terminating endpoints that are still `serving`.
    pub terminating: Box<[IpAddr]>,
}

impl Object for UpstreamSlice {
    const GROUP_PATH: &str = Slice::GROUP_PATH;
    const PLURAL: &str = Slice::PLURAL;

    fn compact(ObjectJson { endpoints, ports, .. }: ObjectJson) -> Option<Self> {
        let endpoints = endpoints?;
        let addresses = |wanted: fn(&Conditions) -> bool| -> Box<[_]> {
            let chosen = endpoints.iter().filter(|endpoint| wanted(&endpoint.conditions));
            let texts = chosen.flat_map(|endpoint| &endpoint.addresses).flatten();
            texts.flat_map(|text| text.parse()).collect()
        };
        let ready = addresses(Conditions::is_ready);
        let terminating = addresses(Conditions::serves_while_terminating);
        let has_any = !ready.is_empty() || !terminating.is_empty();
        has_any.then(|| Self { ports: compact_ports(ports), ready, terminating })
    }
}

/// A pod that has an address and is not terminating.
#[derive(PartialEq)]
pub struct Pod {
    pub address: IpAddr,
    pub namespace: Box<[u8]>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(rename = "podIP")]
    address: Option<String>,
    #[serde(rename = "loadBalancer")]
    load_balancer: Option<LoadBalancers>,
}

#[derive(Deserialize)]
struct LoadBalancers {
    ingress: Option<Vec<LoadBalancer>>,
}

#[derive(Deserialize)]
struct LoadBalancer {
    ip: Option<String>,
    hostname: Option<String>,
}

impl Object for Pod {
    const PLURAL: &str = "pods";
    /// A pod that has ended keeps its address, which another may have by now.
    const FIELDS: Option<&str> =
        Some("status.phase!=Succeeded,status.phase!=Failed,status.phase!=Unknown");

    fn compact(ObjectJson { metadata, status, .. }: ObjectJson) -> Option<Self> {
        let address = status?.address.filter(|_| metadata.deletion_timestamp.is_none())?;
        let namespace = metadata.namespace.into_bytes().into();
        Some(Self { address: address.parse().ok()?, namespace })
    }
}

/// A pod with what only `metadata` needs.
#[derive(PartialEq)]
pub struct NamedPod {
    pub pod: Pod,
    pub name: Box<str>,
    pub labels: Box<[(Box<str>, Box<str>)]>,
}

impl Object for NamedPod {
    const PLURAL: &str = Pod::PLURAL;
    const FIELDS: Option<&str> = Pod::FIELDS;

    fn compact(mut json: ObjectJson) -> Option<Self> {
        let labels = std::mem::take(&mut json.metadata.labels).into_iter();
        let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
        Some(Self { name: json.metadata.name.as_str().into(), labels, pod: Pod::compact(json)? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn compact<T: Object>(json: Value) -> Option<T> {
        T::compact(serde_json::from_value(json).unwrap())
    }

    #[test]
    fn odd_values_in_a_slice_are_left_out() {
        let metadata = json!({"namespace": "shop", "labels": {SERVICE_NAME_LABEL: "Web"}});
        let slice: Slice = compact(json!({
            "metadata": metadata,
            "ports": [{"port": 70_000, "protocol": "QUIC"}],
            "endpoints": [
                {"addresses": ["db.example", "10.0.0.1"], "targetRef": {"name": "a.b"}},
                {"addresses": ["10.0.0.2"], "conditions": {"ready": false}},
                {"addresses": null},
            ],
        }))
        .unwrap();
        assert_eq!(slice.service.wire(), b"\x03web\x04shop");
        assert_eq!(slice.service.namespace(), b"shop");
        assert_eq!(slice.ports[0].number, None);
        let kept: Vec<_> = slice.endpoints.iter().map(|one| one.label(true)).collect();
        assert_eq!(kept, [Label::Dashed([10, 0, 0, 1].into())]);

        let empty = json!({"metadata": metadata, "ports": null, "endpoints": null});
        assert_eq!(compact::<Slice>(empty), None);
    }
}
