//! Short ways to fill a cluster.

use serde_json::{Value, json};

use crate::cluster::Cluster;

/// The collection and the name of `NAMESPACE/NAME`.
fn collection_and_name<'a>(api: &str, plural: &str, object: &'a str) -> (String, &'a str) {
    let (namespace, name) = object.split_once('/').unwrap();
    (format!("{api}/namespaces/{namespace}/{plural}"), name)
}

/// Creates an object, in place of any that has its name.
fn put(cluster: &Cluster, (collection, name): (String, &str), mut object: Value) {
    cluster.try_request(
        "DELETE",
        &format!("{collection}/{name}?gracePeriodSeconds=0"),
        &Value::Null,
    );
    object["metadata"]["name"] = name.into();
    cluster.request("POST", &collection, &object);
}

pub fn delete(cluster: &Cluster, plural: &str, object: &str) {
    let (collection, name) = collection_and_name("/api/v1", plural, object);
    cluster.request("DELETE", &format!("{collection}/{name}?gracePeriodSeconds=0"), &Value::Null);
}

pub fn namespace(cluster: &Cluster, name: &str) {
    cluster.request("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
}

pub fn node(cluster: &Cluster, name: &str, address: &str, pods: &str) {
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    let node = json!({"spec": {"podCIDRs": [pods]}, "status": status});
    put(cluster, ("/api/v1/nodes".into(), name), node);
}

/// A web Service, or the reason that it was refused. An empty address is left to the server.
pub fn try_service(cluster: &Cluster, object: &str, address: &str) -> Result<String, String> {
    let (collection, name) = collection_and_name("/api/v1", "services", object);
    let mut spec =
        json!({"clusterIP": address, "selector": {"app": name}, "ports": [{"port": 80}]});
    if address.contains(':') {
        spec["ipFamilies"] = json!(["IPv6"]);
    }
    let service = json!({"metadata": {"name": name}, "spec": spec});
    match cluster.try_request("POST", &collection, &service) {
        (201, created) => Ok(created["spec"]["clusterIP"].as_str().unwrap().to_owned()),
        (_, refusal) => Err(refusal["message"].to_string()),
    }
}

pub fn service(cluster: &Cluster, object: &str, address: &str) {
    try_service(cluster, object, address).unwrap();
}

pub fn dns_service(cluster: &Cluster, object: &str, address: &str) {
    let ports = json!([{"port": 53, "protocol": "UDP"}]);
    let spec = json!({"clusterIP": address, "selector": {"k8s-app": "kube-dns"}, "ports": ports});
    put(cluster, collection_and_name("/api/v1", "services", object), json!({"spec": spec}));
}

/// Gives a Service one endpoint, with the host name `first`.
pub fn endpoint(cluster: &Cluster, service: &str, ready: bool) {
    let location = collection_and_name("/apis/discovery.k8s.io/v1", "endpointslices", service);
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": location.1}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.42.0.5"], "hostname": "first", "conditions": {"ready": ready}}],
    });
    put(cluster, location, slice);
}

/// A pod with the label of cluster DNS.
pub fn pod(cluster: &Cluster, object: &str, node: &str, status: Value) {
    pod_with(cluster, object, json!({"nodeName": node}), status);
}

pub fn pod_with(cluster: &Cluster, object: &str, mut spec: Value, status: Value) {
    let (collection, name) = collection_and_name("/api/v1", "pods", object);
    spec["containers"] = json!([{"name": "main", "image": "none"}]);
    let pod = json!({"metadata": {"labels": {"k8s-app": "kube-dns"}}, "spec": spec});
    put(cluster, (collection.clone(), name), pod);
    cluster.request("PATCH", &format!("{collection}/{name}/status"), &json!({"status": status}));
}

pub fn config_map(cluster: &Cluster, name: &str, data: Value) {
    let collection = "/api/v1/namespaces/kube-system/configmaps".into();
    put(cluster, (collection, name), json!({"data": data}));
}
