//! What a cluster's API server says. Nothing here changes it.

use std::cell::OnceCell;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde_json::Value;

use super::api::escaped;
use super::objects::{
    ConfigMap, DNS_LABEL, Endpoint, EndpointSlice, Named, Node, Pod, SYSTEM_NAMESPACE, Service,
};
use super::{Api, Fact, Input, Kubeconfig, Range, Unavailable, quoted};

pub struct Cluster {
    pub api: Api,
    pub kubeconfig: Kubeconfig,
    pub version: Version,
    services: OnceCell<Fact<Vec<Service>>>,
    nodes: OnceCell<Fact<Vec<Node>>>,
    pub(super) service_ranges: OnceCell<Fact<Vec<Range>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Cluster {
    /// Makes one request, so that a server out of reach is waited for only once.
    pub fn connect(kubeconfig: Kubeconfig) -> Fact<Self> {
        let api = Api::open(&kubeconfig)?;
        let reply: Value = api.get("/version")?.unwrap_or_default();
        let version = reply["gitVersion"].as_str().and_then(Version::parse).ok_or_else(|| {
            Unavailable::new(format!("{} is not a Kubernetes API server", api.server()))
        })?;
        let (services, nodes, service_ranges) = Default::default();
        Ok(Self { api, kubeconfig, version, services, nodes, service_ranges })
    }

    /// The start of a kubectl command for one of this cluster's namespaces.
    pub fn kubectl(&self, namespace: &str) -> String {
        format!("{} -n {}", self.kubeconfig.kubectl(), quoted(namespace))
    }

    /// Every Service, in every namespace.
    pub fn services(&self) -> Fact<&[Service]> {
        Ok(self.services.get_or_init(|| self.api.list("/api/v1/services", "")).as_ref()?)
    }

    pub(super) fn nodes(&self) -> Fact<&[Node]> {
        Ok(self.nodes.get_or_init(|| self.api.list("/api/v1/nodes", "")).as_ref()?)
    }

    pub fn holder(&self, address: IpAddr) -> Fact<Option<&Service>> {
        Ok(self.services()?.iter().find(|service| service.addresses().contains(&address)))
    }

    /// Whether a Service on the DNS address belongs there: by its name, or because it does the job.
    pub fn is_dns_service(&self, service: &Service) -> Fact<bool> {
        if service.is_named_as_cluster_dns() {
            return Ok(true);
        }
        if !service.serves_dns() || !self.endpoints(service)?.iter().any(Endpoint::is_ready) {
            return Ok(false);
        }
        // It does not belong there if the cluster's own DNS pods are then left without a Service.
        let pods = self.dns_pods()?;
        Ok(pods.is_empty()
            || pods.iter().any(|pod| service.selects(pod))
            || self.named_dns_service()?.is_some())
    }

    /// The Service that is named as cluster DNS, whatever its address.
    pub fn named_dns_service(&self) -> Fact<Option<&Service>> {
        let candidates = self
            .services()?
            .iter()
            .filter(|service| service.is_named_as_cluster_dns() && !service.addresses().is_empty());
        Ok(candidates.min_by_key(|service| service.metadata.name != "kube-dns"))
    }

    pub fn endpoints(&self, service: &Service) -> Fact<Vec<Endpoint>> {
        Ok(self.slices(service)?.into_iter().filter_map(|it| it.endpoints).flatten().collect())
    }

    /// Where a Service sends what it gets over UDP.
    pub fn udp_endpoints(&self, service: &Service) -> Fact<Vec<SocketAddr>> {
        let mut found = Vec::new();
        for EndpointSlice { ports, endpoints } in self.slices(service)? {
            let port = ports.into_iter().flatten().find(|port| port["protocol"] == "UDP");
            let Some(port) = port.and_then(|it| it["port"].as_u64()?.try_into().ok()) else {
                continue;
            };
            let ready = endpoints.into_iter().flatten().filter(Endpoint::is_ready);
            let ips = ready.filter_map(|endpoint| endpoint.addresses.first()?.parse().ok());
            found.extend(ips.map(|ip| SocketAddr::new(ip, port)));
        }
        Ok(found)
    }

    fn slices(&self, Service { metadata, .. }: &Service) -> Fact<Vec<EndpointSlice>> {
        let path = collection("/apis/discovery.k8s.io/v1", &metadata.namespace, "endpointslices");
        self.api.list(&path, &format!("kubernetes.io/service-name={}", metadata.name))
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Fact<Option<Pod>> {
        self.api.get(&format!("{}/{}", collection("/api/v1", namespace, "pods"), escaped(name)))
    }

    /// The names of the Deployments with these labels that are scaled to zero.
    pub fn idle_deployments(&self, namespace: &str, selector: &str) -> Fact<Vec<String>> {
        let path = collection("/apis/apps/v1", namespace, "deployments");
        let mut all: Vec<Value> = self.api.list(&path, selector)?;
        all.retain(|deployment| deployment["spec"]["replicas"] == 0);
        Ok(all.iter().filter_map(|it| Some(it["metadata"]["name"].as_str()?.to_owned())).collect())
    }

    pub fn pods(&self, namespace: &str, selector: &str) -> Fact<Vec<Pod>> {
        self.api.list(&collection("/api/v1", namespace, "pods"), selector)
    }

    pub fn dns_pods(&self) -> Fact<Vec<Pod>> {
        self.pods(SYSTEM_NAMESPACE, &format!("{}={}", DNS_LABEL.0, DNS_LABEL.1))
    }

    pub fn namespaces(&self) -> Fact<Vec<String>> {
        let namespaces: Vec<Named> = self.api.list("/api/v1/namespaces", "")?;
        Ok(namespaces.into_iter().map(|namespace| namespace.metadata.name).collect())
    }

    /// Whether an object exists, given its API's path, such as `/apis/apps/v1`, and its plural.
    pub fn has(&self, api: &str, namespace: &str, plural: &str, name: &str) -> Fact<bool> {
        let path = format!("{}/{}", collection(api, namespace, plural), escaped(name));
        Ok(self.api.get::<Named>(&path)?.is_some())
    }

    /// A ConfigMap in kube-system.
    pub fn config_map(&self, name: &str) -> Fact<Option<ConfigMap>> {
        let all = collection("/api/v1", SYSTEM_NAMESPACE, "configmaps");
        self.api.get(&format!("{all}/{}", escaped(name)))
    }

    /// kubeadm's ClusterConfiguration, or null if there is none.
    pub fn kubeadm_settings(&self) -> Fact<Value> {
        self.yaml("kubeadm-config", "ClusterConfiguration")
    }

    /// The KubeletConfiguration that kubeadm gives to every node, or null if there is none.
    pub fn kubelet_settings(&self) -> Fact<Value> {
        self.yaml("kubelet-config", "kubelet")
    }

    fn yaml(&self, config_map: &str, key: &str) -> Fact<Value> {
        let text = self.config_map(config_map)?.and_then(|mut map| map.data.remove(key));
        let options = serde_saphyr::options! { with_snippet: false };
        text.map_or(Ok(Value::Null), |text| serde_saphyr::from_str_with_options(&text, options))
            .map_err(|error| {
                let reason = format!("{key} in ConfigMap {config_map} is not valid YAML: {error}");
                Unavailable::unreadable(Input::ConfigMap(config_map.to_owned()), reason)
            })
    }
}

fn collection(api: &str, namespace: &str, plural: &str) -> String {
    format!("{api}/namespaces/{}/{plural}", escaped(namespace))
}

impl Version {
    fn parse(git_version: &str) -> Option<Self> {
        let mut numbers = git_version.strip_prefix('v')?.split('.').map(str::parse);
        Some(Self { major: numbers.next()?.ok()?, minor: numbers.next()?.ok()? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn a_version_may_have_a_vendor_suffix() {
        for text in ["v1.25.3", "v1.25.16+k3s4", "v1.25.9-eks-0a21954"] {
            assert_eq!(Version::parse(text), Some(Version { major: 1, minor: 25 }), "{text}");
        }
        assert_eq!(Version::parse("unknown"), None);
    }
}
