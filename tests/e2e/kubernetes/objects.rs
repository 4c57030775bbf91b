//! Short ways to put objects into the test cluster.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::support::eventually;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// One namespace of a cluster.
pub struct Namespace<'a> {
    cluster: &'a Cluster,
    name: &'a str,
}

impl<'a> Namespace<'a> {
    pub fn create(cluster: &'a Cluster, name: &'a str) -> Self {
        cluster.request("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        Self::open(cluster, name)
    }

    pub fn open(cluster: &'a Cluster, name: &'a str) -> Self {
        Self { cluster, name }
    }

    pub fn path(&self, plural: &str) -> String {
        let group = if plural == "endpointslices" { "apis/discovery.k8s.io" } else { "api" };
        format!("/{group}/v1/namespaces/{}/{plural}", self.name)
    }

    pub fn service(&self, name: &str, spec: Value) {
        let service = json!({"metadata": {"name": name}, "spec": spec});
        self.cluster.request("POST", &self.path("services"), &service);
    }

    /// A Service with these cluster addresses, or `None`, and the port `http`.
    pub fn http_service(&self, name: &str, addresses: &[&str]) {
        let policy = if addresses.len() > 1 { "RequireDualStack" } else { "SingleStack" };
        let spec = json!({"clusterIP": addresses[0], "clusterIPs": addresses, "ipFamilyPolicy": policy, "ports": http(80)});
        self.service(name, spec);
    }

    pub fn alias(&self, name: &str, target: &str) {
        self.service(name, json!({"type": "ExternalName", "externalName": target}));
    }

    /// An EndpointSlice of the Service that `name` has before its last dash.
    pub fn slice(&self, name: &str, ports: Value, endpoints: Value) {
        let labels = json!({"kubernetes.io/service-name": name.rsplit_once('-').unwrap().0});
        let is_v6 = endpoints[0]["addresses"][0].as_str().unwrap().contains(':');
        let slice = json!({
            "metadata": {"name": name, "labels": labels},
            "addressType": if is_v6 { "IPv6" } else { "IPv4" },
            "ports": ports,
            "endpoints": endpoints,
        });
        self.cluster.request("POST", &self.path("endpointslices"), &slice);
    }

    pub fn pod(&self, name: &str, address: &str) {
        self.cluster.account_token(self.name, "default");
        // A pod on a node outlasts its deletion, for no kubelet confirms it.
        let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "none"}]});
        let pod = json!({"metadata": {"name": name}, "spec": spec});
        self.cluster.request("POST", &self.path("pods"), &pod);
        let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}});
        self.patch("pods", &format!("{name}/status"), status);
    }

    pub fn patch(&self, plural: &str, name: &str, change: Value) {
        self.cluster.request("PATCH", &format!("{}/{name}", self.path(plural)), &change);
    }

    pub fn delete(&self, plural: &str, name: &str) {
        self.cluster.request("DELETE", &format!("{}/{name}", self.path(plural)), &Value::Null);
    }
}

pub fn http(port: u16) -> Value {
    json!([{"name": "http", "port": port}])
}

pub fn endpoints(addresses: &[&str]) -> Value {
    addresses.iter().map(|address| json!({"addresses": [address]})).collect()
}

/// Lets an account of kube-system list and watch these resources, in one namespace or in all.
pub fn allow(cluster: &Cluster, account: &str, resources: &[&str], namespace: Option<&str>) {
    let metadata = json!({"name": format!("{account}-{}", resources[0])});
    let rule = json!({"apiGroups": ["", "discovery.k8s.io"], "resources": resources, "verbs": ["list", "watch"]});
    let role = json!({"metadata": metadata, "rules": [rule]});
    cluster.request("POST", &format!("{RBAC}/clusterroles"), &role);
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": account}],
    });
    let bindings = match namespace {
        Some(namespace) => format!("{RBAC}/namespaces/{namespace}/rolebindings"),
        None => format!("{RBAC}/clusterrolebindings"),
    };
    cluster.request("POST", &bindings, &binding);
}

/// The kubeconfig of the account `coredns`, which gets the resources and verbs of its stock role.
pub fn stock_account(cluster: &Cluster) -> PathBuf {
    allow(
        cluster,
        "coredns",
        &["endpoints", "services", "pods", "namespaces", "endpointslices"],
        None,
    );
    let review = json!({"spec": {
        "user": "system:serviceaccount:kube-system:coredns",
        "resourceAttributes": {"verb": "watch", "resource": "services"},
    }});
    eventually("the role to take effect", || {
        let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        cluster.request("POST", reviews, &review)["status"]["allowed"] == true
    });
    cluster.account_kubeconfig("kube-system", "coredns")
}
