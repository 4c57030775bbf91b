//! Reading a DNS name as the name of a Service.

use crate::dns::wire::Name;

const USUAL_DOMAIN: &str = "cluster.local";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClusterName {
    /// What comes before the Service: an endpoint's label, or an SRV record's port and protocol.
    pub prefix: Vec<String>,
    pub service: String,
    pub namespace: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NameKind {
    /// `SERVICE.NAMESPACE.svc.DOMAIN`.
    Full(ClusterName),
    /// A partial name that a pod's search list completes.
    Short(ClusterName),
    /// Meant for a Service, but with `svc` missing or under the wrong domain.
    Misspelt(ClusterName),
    /// Not a Service's name.
    Outside,
}

impl NameKind {
    pub fn of(name: &Name, domain: &str, is_namespace: impl Fn(&str) -> bool) -> Self {
        let labels = name.as_ref().labels().map(|it| String::from_utf8_lossy(it).to_lowercase());
        let labels: Vec<_> = labels.collect();
        let labels: Vec<_> = labels.iter().map(String::as_str).collect();
        let under = |domain| labels.strip_suffix(&*Vec::from_iter(str::split(domain, '.')));
        let kind = match (under(domain), under(USUAL_DOMAIN), &labels[..]) {
            (Some([.., "pod"]), ..) => None,
            (Some([rest @ .., "svc"]), ..) if rest.len() > 1 => {
                ClusterName::of(rest).map(Self::Full)
            }
            (Some([rest @ .., "svc"] | rest), ..) | (_, Some([rest @ .., "svc"]), _) => {
                ClusterName::of(rest).map(Self::Misspelt)
            }
            (.., [rest @ .., "svc"] | rest @ [_]) => ClusterName::of(rest).map(Self::Short),
            (.., [_, last] | [_, _, last]) if is_namespace(last) => {
                ClusterName::of(&labels).map(Self::Short)
            }
            _ => None,
        };
        kind.unwrap_or(Self::Outside)
    }
}

impl ClusterName {
    fn of(labels: &[&str]) -> Option<Self> {
        let (prefix, service, namespace) = match labels {
            [] => return None,
            [service] => (&[][..], service, &"default"),
            [prefix @ .., service, namespace] => (prefix, service, namespace),
        };
        let prefix = prefix.iter().map(ToString::to_string).collect();
        Some(Self { prefix, service: service.to_string(), namespace: namespace.to_string() })
    }

    pub fn in_domain(&self, domain: &str) -> String {
        let prefix: String = self.prefix.iter().flat_map(|label| [label, "."]).collect();
        format!("{prefix}{}.{}.svc.{domain}", self.service, self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str) -> String {
        match NameKind::of(&name.parse().unwrap(), "k8s.example", |label| label == "shop") {
            NameKind::Full(meant) => format!("full {}", meant.in_domain("D")),
            NameKind::Short(meant) => format!("short {}", meant.in_domain("D")),
            NameKind::Misspelt(meant) => format!("misspelt {}", meant.in_domain("D")),
            NameKind::Outside => "outside".to_owned(),
        }
    }

    #[test]
    fn names_are_read_as_a_pod_would_mean_them() {
        for (name, expected) in [
            ("Web.Shop.svc.k8s.example.", "full web.shop.svc.D"),
            ("_http._tcp.web.shop.svc.k8s.example", "full _http._tcp.web.shop.svc.D"),
            ("web.shop.svc", "short web.shop.svc.D"),
            ("db-0.db.shop", "short db-0.db.shop.svc.D"),
            ("web", "short web.default.svc.D"),
            ("web.shop.k8s.example", "misspelt web.shop.svc.D"),
            ("web.svc.k8s.example", "misspelt web.default.svc.D"),
            ("web.shop.svc.cluster.local", "misspelt web.shop.svc.D"),
            ("10-42-0-5.shop.pod.k8s.example", "outside"),
            ("example.com", "outside"),
            ("svc.k8s.example", "outside"),
            (".", "outside"),
        ] {
            assert_eq!(read(name), expected, "{name}");
        }
    }
}
