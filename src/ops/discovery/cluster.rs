//! What a cluster's API server says. Nothing here changes it.

use std::cell::OnceCell;
use std::fmt;
use std::net::IpAddr;

use serde_json::Value;

use super::api::escaped;
use super::objects::{
    ConfigMap, DNS_LABEL, Endpoint, EndpointSlice, Named, Node, Pod, SYSTEM_NAMESPACE, Service,
};
use super::{Api, Fact, Kubeconfig, Range, Unavailable, quoted};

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
        format!("kubectl{} -n {}", self.kubeconfig.flag(), quoted(namespace))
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

    pub fn endpoints(&self, Service { metadata, .. }: &Service) -> Fact<Vec<Endpoint>> {
        let path = collection("/apis/discovery.k8s.io/v1", &metadata.namespace, "endpointslices");
        let labels = format!("kubernetes.io/service-name={}", metadata.name);
        let slices: Vec<EndpointSlice> = self.api.list(&path, &labels)?;
        Ok(slices.into_iter().filter_map(|slice| slice.endpoints).flatten().collect())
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
        self.api.get(&format!("{}/{name}", collection("/api/v1", SYSTEM_NAMESPACE, "configmaps")))
    }

    /// The YAML that kubeadm keeps under a key of a ConfigMap. It is null if there is none to read.
    pub(super) fn kubeadm_settings(&self, config_map: &str, key: &str) -> Value {
        let parse = |map: ConfigMap| serde_saphyr::from_str(map.data.get(key)?).ok();
        self.config_map(config_map).ok().flatten().and_then(parse).unwrap_or_default()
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
