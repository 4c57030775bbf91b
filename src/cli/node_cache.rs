//! The flags of NodeLocal DNSCache's `node-cache`, so that unloop can replace its image.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;

use crate::corefile::parse_duration;
use crate::plugins::common::http_address;
use crate::server::node_cache::{Options, SetupMetrics, Template};

const MAX_ADDRESSES: usize = 16;

#[derive(clap::Args)]
#[command(next_help_heading = "As NodeLocal DNSCache")]
#[group(id = "node-cache", requires = "localip")]
pub(super) struct Arguments {
    /// Be the node's cache on these addresses, with commas between them
    #[arg(long, value_name = "IPS", value_parser = addresses)]
    localip: Option<Addresses>,
    /// Keep the addresses on a link of their own
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "true", value_parser = BoolishValueParser::new())]
    setupinterface: bool,
    /// The name of that link
    #[arg(long, value_name = "NAME", default_value = "nodelocaldns", value_parser = link_name)]
    interfacename: String,
    /// Exempt DNS at the addresses from connection tracking, with nftables
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "true", value_parser = BoolishValueParser::new())]
    setupiptables: bool,
    /// How often to check the link, besides whenever the kernel reports a change
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = interval)]
    syncinterval: Duration,
    /// Leave the link in place at the exit
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", value_parser = BoolishValueParser::new())]
    skipteardown: bool,
    /// The template of the Corefile
    #[arg(long, value_name = "FILE", default_value = "/etc/coredns/Corefile.base")]
    basecorefile: PathBuf,
    /// The Corefile to run if there is no template, unless -conf names one
    #[arg(long, value_name = "FILE", default_value = "/etc/Corefile")]
    corefile: PathBuf,
    /// Where the ConfigMap with stubDomains and upstreamNameservers is mounted
    #[arg(long, value_name = "DIR", default_value = "")]
    kubednscm: String,
    /// The Service that leads to the cluster's own DNS pods
    #[arg(long, value_name = "NAME", default_value = "kube-dns")]
    upstreamsvc: String,
    /// The port of `health`, which is exempt from connection tracking too
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    health_port: u16,
    /// Where to serve the count of setup errors, or nothing for nowhere
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9353", value_parser = optional_address)]
    metrics_listen_address: OptionalAddress,
    /// What __PROMETHEUS__ENDPOINT__ stands for
    #[arg(long, value_name = "ADDR", default_value = ":9253")]
    prometheus_listen_address: String,
    /// Load a changed template even without the `reload` directive
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", value_parser = BoolishValueParser::new())]
    reloadwithsignal: bool,
}

/// These keep clap from taking the types for a repeated flag and an optional one.
type Addresses = Vec<IpAddr>;
type OptionalAddress = Option<SocketAddr>;

impl Arguments {
    /// `None` without `-localip`.
    pub fn template(self, conf: Option<PathBuf>, port: u16) -> Option<Template> {
        let service_variable =
            format!("{}_SERVICE_HOST", self.upstreamsvc.replace('-', "_").to_uppercase());
        let options = Options {
            addresses: self.localip?,
            port,
            health_port: self.health_port,
            link: self.setupinterface.then_some(self.interfacename),
            sets_rules: self.setupiptables,
            keeps_link: self.skipteardown,
            sync_interval: self.syncinterval,
            upstream_service: std::env::var(&service_variable).ok().and_then(|it| it.parse().ok()),
            metrics_address: self.metrics_listen_address,
            metrics: SetupMetrics::default(),
        };
        let kube_dns_dir =
            if self.kubednscm.is_empty() { "/etc/kube-dns" } else { &self.kubednscm };
        Some(Template {
            base: self.basecorefile,
            finished: conf.unwrap_or(self.corefile),
            kube_dns_dir: kube_dns_dir.into(),
            service_variable,
            prometheus: self.prometheus_listen_address,
            always_reloads: self.reloadwithsignal,
            options,
            kube_dns: Default::default(),
        })
    }
}

fn addresses(text: &str) -> Result<Addresses> {
    let mut all = Vec::new();
    for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        ensure!(!word.starts_with("__"), "{word} is a placeholder: replace it in the manifest");
        let ip = word.parse::<IpAddr>().map_err(|_| anyhow::anyhow!("{word} is no IP address"))?;
        let ip = ip.to_canonical();
        let needs_zone = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        ensure!(!ip.is_unspecified() && !ip.is_multicast() && !needs_zone, "pods cannot ask {ip}");
        if !all.contains(&ip) {
            all.push(ip);
        }
    }
    ensure!((1..=MAX_ADDRESSES).contains(&all.len()), "name 1 to {MAX_ADDRESSES} addresses");
    Ok(all)
}

fn link_name(text: &str) -> Result<String> {
    let is_plain = text.chars().all(|c| c.is_ascii_graphic() && !"/:%".contains(c));
    ensure!(is_plain && (1..16).contains(&text.len()), "write 1 to 15 letters, digits or dashes");
    Ok(text.to_owned())
}

/// node-cache multiplies the duration by a second, so its users write `60ns` for a minute.
fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches("ns").parse().ok().map(Duration::from_secs);
    let interval = seconds.or_else(|| parse_duration(text)).filter(|it| !it.is_zero());
    interval.ok_or("write a number of seconds, or a duration such as 1m")
}

fn optional_address(text: &str) -> Result<OptionalAddress, &'static str> {
    match text {
        "" => Ok(None),
        _ => http_address::parse(text).map(Some).ok_or("write :PORT, IP:PORT or [IPv6]:PORT"),
    }
}
