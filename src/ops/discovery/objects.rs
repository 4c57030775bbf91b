//! The few fields of Kubernetes objects that bear on DNS.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

/// The label that every distribution puts on its DNS pods and their Service.
pub const DNS_LABEL: (&str, &str) = ("k8s-app", "kube-dns");
pub const SYSTEM_NAMESPACE: &str = "kube-system";

/// It displays as `NAMESPACE/NAME`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
    owner_references: Vec<Value>,
}

/// An object of any kind, of which only the name matters.
#[derive(Debug, Deserialize)]
pub struct Named {
    pub metadata: Metadata,
}

#[derive(Debug, Deserialize)]
pub struct Service {
    pub metadata: Metadata,
    pub spec: ServiceSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    pub external_name: Option<String>,
    ports: Vec<Port>,
    pub selector: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
struct Port {
    port: u16,
    protocol: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct EndpointSlice {
    pub ports: Option<Vec<Value>>,
    pub endpoints: Option<Vec<Endpoint>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub addresses: Vec<String>,
    hostname: Option<String>,
    conditions: Conditions,
}

#[derive(Debug, Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    host_network: bool,
    pub dns_policy: String,
    pub dns_config: DnsConfig,
    volumes: Vec<Value>,
}

/// What a pod adds to the resolv.conf that the kubelet makes.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DnsConfig {
    pub nameservers: Vec<String>,
    pub searches: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub start_time: Option<String>,
    container_statuses: Vec<Value>,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeStatus {
    pub addresses: Vec<NodeAddress>,
}

#[derive(Debug, Deserialize)]
pub(super) struct NodeAddress {
    /// An IP address or a host name.
    pub address: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub data: BTreeMap<String, String>,
    #[serde(rename = "binaryData")]
    pub binary_data: BTreeMap<String, String>,
}

impl fmt::Display for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Service {
    /// Its cluster addresses: none if it is headless or an alias.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let ServiceSpec { cluster_ip, cluster_ips, .. } = &self.spec;
        // Before 1.20 there is only the single field.
        let all =
            if cluster_ips.is_empty() { std::slice::from_ref(cluster_ip) } else { cluster_ips };
        all.iter().filter_map(|address| address.parse().ok()).collect()
    }

    pub fn serves_dns(&self) -> bool {
        self.spec.ports.iter().any(|port| port.port == 53 && port.protocol == "UDP")
    }

    /// Whether its name or its label says that it is the cluster's DNS Service.
    pub fn is_named_as_cluster_dns(&self) -> bool {
        let Metadata { name, namespace, labels, .. } = &self.metadata;
        let labelled = labels.get(DNS_LABEL.0).is_some_and(|value| value == DNS_LABEL.1);
        let is_coredns = self.serves_dns() && (labelled || name.ends_with("coredns"));
        namespace == SYSTEM_NAMESPACE && (name == "kube-dns" || is_coredns)
    }

    pub fn selects(&self, Pod { metadata, .. }: &Pod) -> bool {
        metadata.namespace == self.metadata.namespace
            && self.spec.selector.iter().all(|(key, value)| metadata.labels.get(key) == Some(value))
    }

    /// Its selector, as kubectl takes it.
    pub fn selector(&self) -> String {
        let terms = self.spec.selector.iter().map(|(key, value)| format!("{key}={value}"));
        terms.collect::<Vec<_>>().join(",")
    }
}

impl Endpoint {
    /// The API defines an unknown state as ready.
    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    /// Its label under the Service's name.
    pub fn label(&self) -> Option<String> {
        self.hostname.clone().or_else(|| Some(self.addresses.first()?.replace(['.', ':'], "-")))
    }
}

impl Pod {
    /// The addresses that are its alone. A pod that has ended still lists those that it had.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let has_ended = matches!(&*self.status.phase, "Succeeded" | "Failed");
        let listed =
            if has_ended || self.spec.host_network { &[][..] } else { &self.status.pod_ips };
        listed.iter().filter_map(|entry| entry["ip"].as_str()?.parse().ok())
    }

    pub fn is_cluster_dns(&self) -> bool {
        self.metadata.labels.get(DNS_LABEL.0).is_some_and(|value| value == DNS_LABEL.1)
    }

    /// False once it has ended, or is being deleted.
    pub fn is_current(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether a controller replaces it when it is deleted. A static pod's owner is its node.
    pub fn has_controller(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter();
        owners.any(|owner| owner["kind"] != "Node" && owner["kind"] != "Job")
    }

    /// The ConfigMap behind one of its volumes.
    pub fn config_map(&self, volume: &str) -> Option<&str> {
        self.spec.volumes.iter().find(|it| it["name"] == volume)?["configMap"]["name"].as_str()
    }

    /// What kubectl would show: the reason that a container waits, or else the phase.
    pub fn state(&self) -> &str {
        let mut containers = self.status.container_statuses.iter();
        let waiting = containers.find_map(|status| status["state"]["waiting"]["reason"].as_str());
        waiting.unwrap_or(if self.is_current() { &self.status.phase } else { "not running" })
    }
}

/// An address's family, as `ipFamilies` spells it.
pub fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}
