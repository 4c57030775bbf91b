//! node-cache's Corefile: a template with placeholders, and a block for each stub domain.
//!
//! Placeholders are filled in after parsing, so that errors point into the template itself.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::kube_dns::{KubeDns, STUB_DOMAINS};
use super::{Options, SetupError};
use crate::corefile::{Corefile, Diagnostic, Directive, Token};
use crate::support::log;

const CLUSTER_DNS: &str = "__PILLAR__CLUSTER__DNS__";
const UPSTREAM_SERVERS: &str = "__PILLAR__UPSTREAM__SERVERS__";
const LOCAL_DNS: &str = "__PILLAR__LOCAL__DNS__";
const DNS_SERVER: &str = "__PILLAR__DNS__SERVER__";
const PROMETHEUS: &str = "__PROMETHEUS__ENDPOINT__";
/// Whoever installs the manifest fills this in.
const DNS_DOMAIN: &str = "__PILLAR__DNS__DOMAIN__";
const ALL: [&str; 6] =
    [CLUSTER_DNS, UPSTREAM_SERVERS, LOCAL_DNS, DNS_SERVER, PROMETHEUS, DNS_DOMAIN];
const RESOLV_CONF: &str = "/etc/resolv.conf";

pub struct Template {
    pub base: PathBuf,
    /// What runs while `base` does not exist. Some manifests mount a finished Corefile there.
    pub finished: PathBuf,
    pub kube_dns_dir: PathBuf,
    /// The variable that should hold the upstream Service's address.
    pub service_variable: String,
    pub prometheus: String,
    /// Whether a change is loaded even without the `reload` directive.
    pub always_reloads: bool,
    pub options: Options,
    pub kube_dns: Mutex<LastGood>,
}

/// The `kube-dns` ConfigMap as it was last usable, and why it no longer is.
#[derive(Default)]
pub struct LastGood {
    settings: KubeDns,
    problem: Option<String>,
}

impl Template {
    pub fn path(&self) -> &Path {
        if self.base.exists() || !self.finished.exists() { &self.base } else { &self.finished }
    }

    pub fn problem(&self) -> Option<String> {
        self.kube_dns.lock().problem.clone()
    }

    pub fn read(&self) -> Result<Corefile, Diagnostic> {
        let path = self.path();
        let mut corefile = Corefile::read(path, self.options.port)?;
        let kube_dns = if path == self.base { self.read_kube_dns() } else { KubeDns::default() };
        let local = words(&self.options.addresses);
        let upstreams = match kube_dns.upstreams.join(" ") {
            none if none.is_empty() => RESOLV_CONF.to_owned(),
            named => {
                drop_force_tcp(&mut corefile);
                named
            }
        };
        let cluster = match find(&corefile, &[CLUSTER_DNS]) {
            Some((token, _)) => self.cluster_dns(token)?.to_string(),
            None => String::new(),
        };
        fill(&mut corefile, [&cluster, &upstreams, &local, "", &self.prometheus]);
        if let Some((token, name)) = find(&corefile, &ALL) {
            let error =
                token.error(format!("`{name}` is a placeholder that is not filled in here"));
            return Err(error.help("replace it before you apply the manifest"));
        }
        // An emptied template must be refused as such.
        if !corefile.blocks.is_empty() {
            corefile.blocks.extend(self.stub_blocks(&kube_dns, &local)?.blocks);
        }
        Ok(corefile)
    }

    fn cluster_dns(&self, placeholder: &Token) -> Result<IpAddr, Diagnostic> {
        let Options { upstream_service, addresses, sets_rules, .. } = &self.options;
        let cause = match *upstream_service {
            None => "holds no address".to_owned(),
            Some(ip) if *sets_rules && addresses.contains(&ip) => {
                format!("is {ip}, which -localip makes unloop's own address")
            }
            Some(ip) => return Ok(ip),
        };
        let variable = &self.service_variable;
        let error =
            placeholder.error(format!("`{CLUSTER_DNS}` cannot be filled in: ${variable} {cause}"));
        Err(error.help(
            "-upstreamsvc must name a second Service for the cluster's DNS pods, in this pod's namespace",
        ))
    }

    fn read_kube_dns(&self) -> KubeDns {
        let read = KubeDns::read(&self.kube_dns_dir);
        let mut last = self.kube_dns.lock();
        let problem = read.as_ref().err().map(|error| {
            format!("{error:#}; the stub domains and upstream nameservers stay as they were")
        });
        if let Some(new) = problem.as_ref().filter(|_| problem != last.problem) {
            log::error!("node cache: {new}");
            self.options.metrics.count(SetupError::ConfigMap);
        }
        last.problem = problem;
        if let Ok(settings) = read {
            last.settings = settings;
        }
        last.settings.clone()
    }

    fn stub_blocks(&self, kube_dns: &KubeDns, local: &str) -> Result<Corefile, Diagnostic> {
        let block = |(domain, servers): (&String, &Vec<String>)| {
            let servers = servers.join(" ");
            format!("{domain} {{\nerrors\ncache 30\nbind {local}\nforward . {servers}\n}}\n")
        };
        let text: String = kube_dns.stub_domains.iter().map(block).collect();
        Corefile::parse(&self.kube_dns_dir.join(STUB_DOMAINS), text.as_bytes(), self.options.port)
    }
}

/// For a daemon without `-localip`, to which a placeholder would look like a host name.
pub fn refuse_placeholders(corefile: &Corefile) -> Result<(), Diagnostic> {
    let Some((token, name)) = find(corefile, &ALL) else { return Ok(()) };
    let error = token.error(format!("`{name}` is a placeholder of NodeLocal DNSCache"));
    Err(error.help("unloop fills it in only when it is called with -localip, as node-cache is"))
}

/// For `check`: fills placeholders with values of the right kinds, and says whether there were any.
pub fn fill_with_examples(corefile: &mut Corefile) -> bool {
    let is_template = find(corefile, &ALL).is_some();
    let values = ["192.0.2.10", "192.0.2.53", "169.254.20.10", "", ":9253", "cluster.local"];
    fill(corefile, values);
    is_template
}

fn words(addresses: &[IpAddr]) -> String {
    Vec::from_iter(addresses.iter().map(ToString::to_string)).join(" ")
}

/// The first token that holds one of `names`, and that name.
fn find<'a>(corefile: &'a Corefile, names: &[&'static str]) -> Option<(&'a Token, &'static str)> {
    fn arguments<'a>(directives: &'a [Directive], into: &mut Vec<&'a Token>) {
        for directive in directives {
            into.extend(&directive.args);
            arguments(&directive.options, into);
        }
    }
    corefile.blocks.iter().find_map(|block| {
        let mut tokens = Vec::from_iter(block.keys.iter().map(|key| &key.token));
        arguments(&block.directives, &mut tokens);
        let mut marked = tokens.into_iter().filter(|token| token.text.contains("__"));
        marked.find_map(|it| Some((it, *names.iter().find(|name| it.text.contains(**name))?)))
    })
}

/// `values` are in the order of [`ALL`], and may each be any number of words.
fn fill<const N: usize>(corefile: &mut Corefile, values: [&str; N]) {
    fn fill_in(directives: &mut [Directive], values: &[&str]) {
        for directive in directives {
            for token in std::mem::take(&mut directive.args) {
                let pairs = ALL.iter().zip(values);
                let text =
                    pairs.fold(token.text.clone(), |text, (name, to)| text.replace(name, to));
                if text == token.text {
                    directive.args.push(token);
                } else {
                    let word = |text: &str| Token { text: text.to_owned(), at: token.at.clone() };
                    directive.args.extend(text.split_whitespace().map(word));
                }
            }
            fill_in(&mut directive.options, values);
        }
    }
    corefile.blocks.iter_mut().for_each(|block| fill_in(&mut block.directives, &values));
}

/// As node-cache does for named upstreams, which may have no TCP.
fn drop_force_tcp(corefile: &mut Corefile) {
    for directive in corefile.blocks.iter_mut().flat_map(|block| &mut block.directives) {
        if matches!(&directive.args[..], [_, to] if to.text == UPSTREAM_SERVERS)
            && matches!(&directive.options[..], [only] if only.name.text == "force_tcp")
        {
            directive.options.clear();
        }
    }
}
