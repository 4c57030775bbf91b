//! Keeping every Service but one off the DNS address.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::ops::discovery::objects::{DNS_LABEL, Metadata, SYSTEM_NAMESPACE, Service, family};
use crate::ops::discovery::{Cluster, Fact, Site, listed, quoted};
use crate::ops::host::Distribution::{K3s, Kubeadm, MicroK8s, Rke2};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const POLICIES: &str = "validatingadmissionpolicies";
const BINDINGS: &str = "validatingadmissionpolicybindings";
const RKE2_SERVICE: &str = "rke2-coredns-rke2-coredns";
/// An API server takes about a second to start enforcing a policy.
const ENFORCEMENT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// An admission policy that refuses the address to other Services (Kubernetes 1.30 or later)
    Policy,
    /// The DNS Service itself, created ahead of everything else
    Placeholder,
}

/// `NAMESPACE/NAME`. Both are DNS labels, so they are safe in a path and in a policy's expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    namespace: String,
    name: String,
}

pub struct Reservation {
    pub addresses: Vec<IpAddr>,
    pub owner: ServiceName,
}

impl Method {
    /// `Policy` if the cluster supports admission policies, or else `Placeholder`.
    pub fn best_for(cluster: &Cluster) -> Fact<Self> {
        let group: Value = cluster.api.get(&format!("/apis/{ADMISSION}"))?.unwrap_or_default();
        let mut resources = group["resources"].as_array().into_iter().flatten();
        let has_policies = resources.any(|resource| resource["name"] == POLICIES);
        Ok(if has_policies { Self::Policy } else { Self::Placeholder })
    }
}

impl ServiceName {
    /// The DNS Service that the cluster has, or else the one that its distribution will create.
    pub fn of_cluster_dns(site: &Site, addresses: &[IpAddr]) -> Fact<Self> {
        if let Ok(cluster) = site.cluster() {
            for &address in addresses {
                if let Some(holder) = cluster.holder(address)?
                    && cluster.is_dns_service(holder)?
                {
                    return Ok(Self::of(holder));
                }
            }
            if let Some(service) = cluster.named_dns_service()? {
                return Ok(Self::of(service));
            }
        }
        let name = match site.distribution {
            Some(Rke2) => RKE2_SERVICE,
            Some(K3s | MicroK8s | Kubeadm) | None => "kube-dns",
        };
        Ok(Self { namespace: SYSTEM_NAMESPACE.to_owned(), name: name.to_owned() })
    }

    fn of(service: &Service) -> Self {
        Self { namespace: service.metadata.namespace.clone(), name: service.metadata.name.clone() }
    }
}

impl FromStr for ServiceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.trim_matches('-') == label
                && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let parts = text.split_once('/').filter(|(a, b)| is_label(a) && is_label(b));
        let (namespace, name) =
            parts.ok_or("expected NAMESPACE/NAME, such as kube-system/kube-dns")?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Reservation {
    /// A message for each address that another Service holds, with the command that frees it.
    pub fn conflicts(&self, cluster: &Cluster) -> anyhow::Result<Vec<String>> {
        let mut conflicts = Vec::new();
        for &address in &self.addresses {
            let Some(holder) = cluster.holder(address)? else { continue };
            if ServiceName::of(holder) != self.owner {
                conflicts.push(format!(
                    "Service {} holds {address}. Save it and delete it, then create it again \
                     without its clusterIP:\n  {}",
                    holder.metadata,
                    delete_command(cluster, holder)
                ));
            }
        }
        Ok(conflicts)
    }

    /// Creates or updates the policy, and returns once the API server enforces it.
    pub fn apply_policy(&self, cluster: &Cluster) -> anyhow::Result<()> {
        ensure!(
            Method::best_for(cluster)? == Method::Policy,
            "Kubernetes {} here has no admission policies: use --method placeholder",
            cluster.version
        );
        let name = self.policy_name();
        for (plural, object) in [(POLICIES, self.policy()), (BINDINGS, self.binding())] {
            let outcome =
                cluster.api.apply(&format!("/apis/{ADMISSION}/{plural}/{name}"), &object)?;
            outcome.with_context(|| format!("cannot apply {plural}/{name}"))?;
        }
        self.addresses.iter().try_for_each(|&address| self.await_enforcement(cluster, address))
    }

    /// Creates the owning Service, unless it exists. An existing Service is never changed.
    pub fn apply_placeholder(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let owner = &self.owner;
        if let Some(existing) = cluster.services()?.iter().find(|s| ServiceName::of(s) == *owner) {
            let held = existing.addresses();
            ensure!(
                self.addresses.iter().all(|address| held.contains(address)),
                "Service {owner} exists, with [{}] as its addresses, and those cannot be changed",
                listed(held)
            );
            return Ok(());
        }
        let services = format!("/api/v1/namespaces/{}/services", owner.namespace);
        let outcome = cluster.api.create(&services, &self.placeholder()?)?;
        outcome.with_context(|| format!("cannot create Service {owner}"))?;
        Ok(())
    }

    fn await_enforcement(&self, cluster: &Cluster, address: IpAddr) -> anyhow::Result<()> {
        let deadline = Instant::now() + ENFORCEMENT_TIMEOUT;
        // Any refusal ends the wait. If it is for lack of rights, enforcement cannot be checked.
        while cluster.api.objection_to(address)?.is_none() {
            if Instant::now() > deadline {
                bail!(
                    "the policy {} is stored, but the API server does not enforce it: is its \
                     ValidatingAdmissionPolicy plugin disabled?",
                    self.policy_name()
                );
            }
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    fn policy_name(&self) -> String {
        format!("unloop-reserve.{}.{}", self.owner.namespace, self.owner.name)
    }

    pub fn policy(&self) -> Value {
        let ServiceName { namespace, name } = &self.owner;
        let validation = |address: &IpAddr| {
            let held_by = |object| format!("'{address}' in {object}.spec.?clusterIPs.orValue([])");
            // A Service that holds the address already must stay editable, or its deletion hangs.
            let expression = format!(
                "(request.namespace == '{namespace}' && object.metadata.name == '{name}') \
                 || !({}) || (oldObject != null && {})",
                held_by("object"),
                held_by("oldObject"),
            );
            let message = format!(
                "{address} is reserved for {}; if it was picked for you, try again",
                self.owner
            );
            json!({"expression": expression, "message": message})
        };
        let services = json!({
            "apiGroups": [""],
            "apiVersions": ["v1"],
            // An update can turn an ExternalName Service into one with an address.
            "operations": ["CREATE", "UPDATE"],
            "resources": ["services"],
        });
        self.admission_object(
            "ValidatingAdmissionPolicy",
            json!({
                "failurePolicy": "Fail",
                "matchConstraints": {"resourceRules": [services]},
                "validations": self.addresses.iter().map(validation).collect::<Value>(),
            }),
        )
    }

    pub fn binding(&self) -> Value {
        let spec = json!({"policyName": self.policy_name(), "validationActions": ["Deny"]});
        self.admission_object("ValidatingAdmissionPolicyBinding", spec)
    }

    fn admission_object(&self, kind: &str, spec: Value) -> Value {
        let labels = json!({"app.kubernetes.io/managed-by": "unloop"});
        let metadata = json!({"name": self.policy_name(), "labels": labels});
        json!({"apiVersion": ADMISSION, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// A DNS Service that works as it is, in case the distribution never updates it.
    pub fn placeholder(&self) -> anyhow::Result<Value> {
        let families: Vec<_> = self.addresses.iter().copied().map(family).collect();
        let policy = match families[..] {
            [_] => "SingleStack",
            [first, second] if first != second => "RequireDualStack",
            _ => bail!("a placeholder Service holds at most one IPv4 and one IPv6 address"),
        };
        let ServiceName { namespace, name } = &self.owner;
        let labels = json!({DNS_LABEL.0: DNS_LABEL.1});
        let mut metadata = json!({"namespace": namespace, "name": name, "labels": labels});
        let mut port_names = ["dns", "dns-tcp"];
        if name == RKE2_SERVICE {
            port_names = ["udp-53", "tcp-53"];
            // Helm adopts only what is marked as part of its release.
            metadata["labels"]["app.kubernetes.io/managed-by"] = json!("Helm");
            metadata["annotations"] = json!({
                "meta.helm.sh/release-name": "rke2-coredns",
                "meta.helm.sh/release-namespace": namespace,
            });
        }
        let spec = json!({
            "clusterIP": self.addresses[0],
            "clusterIPs": self.addresses,
            "ipFamilies": families,
            "ipFamilyPolicy": policy,
            "selector": labels,
            // If either port is missing, `kubectl apply` of the real Service silently leaves out TCP.
            "ports": [
                {"name": port_names[0], "port": 53, "protocol": "UDP"},
                {"name": port_names[1], "port": 53, "protocol": "TCP"},
            ],
        });
        Ok(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
    }
}

/// Whether an enforced policy keeps Services off an address.
pub fn is_reserved(cluster: &Cluster, address: IpAddr) -> Fact<bool> {
    if Method::best_for(cluster)? != Method::Policy {
        return Ok(false);
    }
    let list = |plural| cluster.api.list::<Value>(&format!("/apis/{ADMISSION}/{plural}"), "");
    let (policies, bindings) = (list(POLICIES)?, list(BINDINGS)?);
    let mentions = |field: &Value, text: &str| field.to_string().contains(text);
    let guards = policies.iter().filter(|policy| {
        mentions(&policy["spec"]["validations"], &format!("'{address}' in object.spec"))
    });
    Ok(guards.into_iter().any(|policy| {
        bindings.iter().map(|binding| &binding["spec"]).any(|binding| {
            binding["policyName"] == policy["metadata"]["name"]
                && mentions(&binding["validationActions"], "Deny")
        })
    }))
}

/// The command that frees a Service's address, after saving the Service to a file.
pub fn delete_command(cluster: &Cluster, holder: &Service) -> String {
    let Metadata { namespace, name, .. } = &holder.metadata;
    let kubectl = cluster.kubectl(namespace);
    let (copy, name) = (quoted(format!("{namespace}.{name}.yaml")), quoted(name));
    format!("{kubectl} get service {name} -o yaml > {copy} && {kubectl} delete service {name}")
}
