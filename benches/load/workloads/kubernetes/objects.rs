//! The Services of the test cluster, each known by a number.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::common::dns::Query;

pub const ENDPOINTS_EACH: u32 = 5;
const NAMESPACES: u32 = 50;
const FIRST_CLUSTER_IP: Ipv4Addr = Ipv4Addr::new(10, 96, 1, 0);
const FIRST_POD_IP: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 1);

/// A collection's path, and an object to post there.
type NewObject = (String, Value);

pub fn namespaces() -> impl Iterator<Item = NewObject> {
    let namespace = |number| json!({"metadata": {"name": Service(number).namespace()}});
    (0..NAMESPACES).map(move |number| ("/api/v1/namespaces".to_owned(), namespace(number)))
}

#[derive(Clone, Copy)]
pub struct Service(pub u32);

impl Service {
    pub fn query(self) -> Query {
        let name = format!("{}.{}.svc.cluster.local", self.name(), self.namespace());
        Query::local(&name, self.cluster_ip())
    }

    pub fn object(self) -> NewObject {
        let service = json!({
            "metadata": {"name": self.name(), "labels": {"app": self.name()}},
            "spec": {
                "clusterIP": self.cluster_ip(),
                "selector": {"app": self.name()},
                "ports": [{"name": "http", "port": 80, "targetPort": 8080}],
            },
        });
        (format!("/api/v1/namespaces/{}/services", self.namespace()), service)
    }

    pub fn slice(self) -> NewObject {
        let slice = json!({
            "metadata": {"name": self.name(), "labels": {"kubernetes.io/service-name": self.name()}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": self.endpoints(0),
        });
        let namespace = self.namespace();
        (format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"), slice)
    }

    /// Merge patches, with their paths, that move the Service's port and one of its pods.
    pub fn changes(self, generation: u8) -> [(String, Value); 2] {
        let port = json!({"name": "http", "port": 80 + u16::from(generation)});
        [
            (self.object().0, json!({"spec": {"ports": [port]}})),
            (self.slice().0, json!({"endpoints": self.endpoints(generation)})),
        ]
        .map(|(collection, patch)| (format!("{collection}/{}", self.name()), patch))
    }

    fn endpoints(self, generation: u8) -> Vec<Value> {
        let endpoint = |replica| {
            let moved = if replica == 0 { u32::from(generation) << 18 } else { 0 };
            let pod = self.0 * ENDPOINTS_EACH + replica + moved;
            let name = format!("{}-{pod}", self.name());
            json!({
                "addresses": [Ipv4Addr::from_bits(FIRST_POD_IP.to_bits() + pod)],
                "conditions": {"ready": true, "serving": true, "terminating": false},
                "nodeName": format!("node-{}", pod % 500),
                "targetRef": {"kind": "Pod", "namespace": self.namespace(), "name": name},
            })
        };
        (0..ENDPOINTS_EACH).map(endpoint).collect()
    }

    fn name(self) -> String {
        format!("service-{}", self.0)
    }

    fn namespace(self) -> String {
        format!("team-{}", self.0 % NAMESPACES)
    }

    fn cluster_ip(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(FIRST_CLUSTER_IP.to_bits() + self.0)
    }
}
