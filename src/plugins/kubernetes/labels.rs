//! The metadata labels of `kubernetes`: the parts of the name, and the pod that asks.

use std::net::IpAddr;
use std::sync::Arc;

use super::cluster::Cluster;
use crate::dns::Zones;
use crate::dns::wire::{Name, NameRef};
use crate::plugins::metadata::Metadata;

pub fn provide(metadata: &Metadata, cluster: Arc<Cluster>, zones: Zones) {
    metadata.provide(move |label, name, request| {
        let label = label.strip_prefix("kubernetes/")?;
        match label.strip_prefix("client-") {
            Some(label) => of_client(&cluster, label, request.client.peer.ip()),
            None => of_name(label, name, zones.longest_match(name)?.as_ref()),
        }
    });
}

fn of_client(cluster: &Cluster, label: &str, address: IpAddr) -> Option<String> {
    let pods = cluster.named_pods()?;
    let named = pods.at(address).next()?;
    match label {
        "namespace" => Some(String::from_utf8_lossy(&named.pod.namespace).into_owned()),
        "pod-name" => Some(named.name.to_string()),
        _ => {
            let wanted = label.strip_prefix("label/")?;
            named
                .labels
                .iter()
                .find(|(key, _)| **key == *wanted)
                .map(|(_, value)| value.to_string())
        }
    }
}

fn of_name(label: &str, name: NameRef<'_>, zone: NameRef<'_>) -> Option<String> {
    let mut parts: Vec<_> =
        name.labels().take(name.labels().count() - zone.labels().count()).collect();
    parts.reverse();
    if parts.len() > 5 || !matches!(parts[..], [] | [b"svc" | b"pod", ..]) {
        return (label == "parse-error").then(|| "invalid query name".to_owned());
    }
    let part = match (label, &parts[..]) {
        ("kind", [part, _, ..])
        | ("namespace", [_, part, ..])
        | ("service", [_, _, part, ..])
        | ("endpoint", [_, _, _, part]) => *part,
        ("protocol", [_, _, _, part, _]) | ("port-name", [_, _, _, _, part]) => {
            part.strip_prefix(b"_").unwrap_or(part)
        }
        ("kind" | "namespace" | "service" | "endpoint" | "protocol" | "port-name", _) => b"",
        _ => return None,
    };
    // As in a name's text, so that odd bytes are escaped.
    let mut text = Name::from_labels([part]).map(|name| name.to_string()).unwrap_or_default();
    text.pop();
    Some(text)
}
