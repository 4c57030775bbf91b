//! k3s and RKE2. Both treat their configuration files as flags that precede the command line.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::bail;
use ipnet::IpNet;
use serde_json::Value;

use crate::ops::host::flags::Flags;
use crate::ops::host::setting::parse_list;
use crate::ops::host::unit::Unit;
use crate::ops::host::{Distribution, Node, Origin, Role, Root, Setting, kubelet, network, yaml};

/// The default ranges of a node whose first address is IPv6.
const IPV6_POD_CIDR: IpNet = ipv6_range(0x42, 56);
const IPV6_SERVICE_CIDR: IpNet = ipv6_range(0x43, 112);

const fn ipv6_range(second: u16, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfd00, second, 0, 0, 0, 0, 0, 0)), length)
}

pub(super) fn read(
    root: &Root,
    distribution: Distribution,
    server_unit: &str,
) -> anyhow::Result<Node> {
    let id = distribution.id();
    let mut units = Unit::names(root, id)?;
    if units.iter().any(|name| Unit::is_enabled(root, name)) {
        units.retain(|name| Unit::is_enabled(root, name));
    }

    // RKE2 ships both units, so until one is enabled only the configuration tells the role.
    let unit = match units.as_slice() {
        [only] => only.clone(),
        _ if Options::read(root, id, server_unit)?.look_like_agent(root) => format!("{id}-agent"),
        _ => server_unit.to_owned(),
    };
    let options = Options::read(root, id, &unit)?;
    let command = &options.unit.command;
    let is_agent = command.has_word("agent") || (command.0.is_empty() && unit.ends_with("-agent"));

    let origin = if is_agent { Origin::Assumed } else { Origin::Default };
    let mut node = Node::with_defaults(distribution, origin);
    node.unit = unit;
    node.name = options.last("node-name").map(|name| name.value);
    node.server_url = options.last("server").map(|url| url.value);
    node.addresses = parse_list("node-ip", options.list("node-ip"))?;
    node.config_file.clone_from(&options.config_file);
    node.data_dir = options.data_dir();
    let resolv_confs = options.all("resolv-conf").into_iter();
    node.resolv_confs = resolv_confs.map(|path| path.map(PathBuf::from)).collect();
    // An empty `resolv-conf` cancels the earlier ones.
    if node.resolv_conf().is_some_and(|path| path.value.as_os_str().is_empty()) {
        node.resolv_confs.clear();
    }
    let first_address = node.addresses.as_ref().and_then(|addresses| addresses.value.first());
    if first_address.map_or_else(|| network::has_only_ipv6(root), |ip| ip.is_ipv6()) {
        node.pod_cidrs.value = vec![IPV6_POD_CIDR];
        let origin = node.service_cidrs.origin.clone();
        node.set_service_cidrs(Some(Setting::new(vec![IPV6_SERVICE_CIDR], origin)));
    }
    if is_agent {
        node.role = Role::Agent;
    } else {
        apply_server_options(&mut node, &options)?;
    }
    apply_kubelet_drop_ins(&mut node, root)?;
    kubelet::apply(&mut node, root, &options.kubelet_flags())?;
    Ok(node)
}

fn apply_server_options(node: &mut Node, options: &Options) -> anyhow::Result<()> {
    if let Some(cidrs) = parse_list("cluster-cidr", options.list("cluster-cidr"))? {
        node.pod_cidrs = cidrs;
    }
    node.set_service_cidrs(parse_list("service-cidr", options.list("service-cidr"))?);
    if let Some(addresses) = parse_list("cluster-dns", options.list("cluster-dns"))? {
        node.cluster_dns = addresses;
    }
    node.dns_service_ips = Some(node.cluster_dns.clone());
    if let Some(domain) = options.last("cluster-domain") {
        node.cluster_domain = domain;
    }
    node.disabled = parse_list("disable", options.list("disable"))?.map_or(Vec::new(), |s| s.value);
    Ok(())
}

/// Since 1.32 the kubelet is configured by a folder, whose first file is rewritten at each start.
fn apply_kubelet_drop_ins(node: &mut Node, root: &Root) -> anyhow::Result<()> {
    let dir = node.data_dir.join("agent/etc/kubelet.conf.d");
    let generated = dir.join(format!("00-{}-defaults.conf", node.distribution.id()));
    let mut started = node.clone();
    started.resolv_confs.clear();
    kubelet::apply_file(&mut started, root, &generated, Origin::Generated)?;
    node.started_with = started.resolv_confs.pop();
    if node.role == Role::Agent {
        node.cluster_dns = started.cluster_dns;
        node.cluster_domain = started.cluster_domain;
    }
    for file in root.list_files(dir, &["conf"])?.into_iter().filter(|file| *file != generated) {
        kubelet::apply_file(node, root, &file, Origin::KubeletConfig)?;
    }
    Ok(())
}

/// A unit's options, from its environment, its configuration files and its flags.
struct Options {
    id: &'static str,
    unit: Unit,
    config_file: PathBuf,
    /// Each key's values, including those that a later file replaced.
    history: BTreeMap<String, Vec<Setting<String>>>,
    /// Each key's values in force.
    config: BTreeMap<String, Vec<Setting<String>>>,
}

impl Options {
    fn read(root: &Root, id: &'static str, unit: &str) -> anyhow::Result<Self> {
        let unit = Unit::read(root, unit)?;
        let variable = unit.environment.get(&format!("{}_CONFIG_FILE", id.to_uppercase()));
        let named = variable.or_else(|| unit.command.last("config").or(unit.command.last("c")));
        let file = named.map_or_else(|| format!("/etc/rancher/{id}/config.yaml"), |s| s.value);
        let drop_ins = root.list_files(format!("{file}.d"), &["yaml", "yml"])?;
        let (history, config) = Default::default();
        let mut options = Self { id, unit, config_file: file.into(), history, config };
        for file in [options.config_file.clone()].iter().chain(&drop_ins) {
            options.merge(root, file)?;
        }
        Ok(options)
    }

    /// A key replaces what earlier files said, unless it ends in `+`.
    fn merge(&mut self, root: &Root, file: &Path) -> anyhow::Result<()> {
        let entries = match yaml::document(root, file)? {
            Value::Null => return Ok(()),
            Value::Object(entries) => entries,
            _ => bail!("{} does not hold `key: value` lines", file.display()),
        };
        for (key, value) in entries {
            let name = key.trim_end_matches('+');
            let mut values = yaml::strings(&value);
            if value.is_null() {
                values.push(String::new());
            }
            let values = values.into_iter().map(|v| Setting::new(v, Origin::Config(file.into())));
            self.history.entry(name.to_owned()).or_default().extend(values.clone());
            let in_force = self.config.entry(name.to_owned()).or_default();
            if name == key {
                in_force.clear();
            }
            in_force.extend(values);
        }
        Ok(())
    }

    /// Every value given to a single-valued option. The last one is in force.
    fn all(&self, name: &str) -> Vec<Setting<String>> {
        let has_variable = ["resolv-conf", "node-name", "data-dir", "server"].contains(&name);
        let suffix = if name == "server" { "url" } else { name };
        let variable = format!("{}_{suffix}", self.id).to_uppercase().replace('-', "_");
        let from_variable = self.unit.environment.get(&variable).filter(|_| has_variable);
        let from_files = self.history.get(name).into_iter().flatten().cloned();
        from_variable.into_iter().chain(from_files).chain(self.unit.command.all(name)).collect()
    }

    fn last(&self, name: &str) -> Option<Setting<String>> {
        self.all(name).pop().filter(|setting| !setting.value.is_empty())
    }

    /// The values of an option that takes a list. Flags add to the files' list.
    fn list(&self, name: &str) -> Vec<Setting<String>> {
        let from_files = self.config.get(name).into_iter().flatten().cloned();
        from_files.chain(self.unit.command.all(name)).collect()
    }

    fn data_dir(&self) -> PathBuf {
        let named = self.unit.command.last("d").or_else(|| self.last("data-dir"));
        named.map_or_else(|| format!("/var/lib/rancher/{}", self.id), |dir| dir.value).into()
    }

    fn look_like_agent(&self, root: &Root) -> bool {
        self.last("server").is_some() && !root.exists(self.data_dir().join("server"))
    }

    /// Each `kubelet-arg` is `NAME=VALUE`, with or without dashes. A repeated name keeps its last.
    fn kubelet_flags(&self) -> Flags {
        let mut flags = BTreeMap::new();
        for Setting { value, origin } in self.list("kubelet-arg") {
            let Some((name, value)) = value.trim_start_matches('-').split_once('=') else {
                continue;
            };
            let origin = Origin::KubeletArg(origin.file().unwrap_or(&self.config_file).to_owned());
            flags.insert(name.to_owned(), Setting::new(format!("--{name}={value}"), origin));
        }
        Flags(flags.into_values().collect())
    }
}
