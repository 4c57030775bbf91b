//! The Corefile that the cluster's CoreDNS runs, with what it imports from `coredns-custom`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use crate::corefile::{Block, Corefile, Directive};
use crate::dns::wire::Name;
use crate::ops::discovery::{Cluster, Fact, Input, Unavailable};
use crate::plugins::forward;

const CONFIG_MAPS: [&str; 2] = ["coredns", "rke2-coredns-rke2-coredns"];
pub(super) const CUSTOM: &str = "coredns-custom";

pub(super) struct ClusterCorefile {
    pub config_map: String,
    blocks: Vec<Block>,
    /// Where each line came from, once imports are expanded.
    sources: Vec<ConfigMapLine>,
}

/// A line in a ConfigMap.
#[derive(Clone)]
pub(super) struct ConfigMapLine {
    pub config_map: String,
    pub key: String,
    line: usize,
}

pub(super) struct Forward<'a> {
    pub from: Name,
    pub source: &'a ConfigMapLine,
    directive: &'a Directive,
}

/// The name of CoreDNS's ConfigMap, and the Corefile in it. The one that its pods mount comes first.
pub(super) fn text(cluster: &Cluster) -> Fact<(String, String)> {
    let pods = cluster.dns_pods().unwrap_or_default();
    let current = pods.iter().filter(|pod| pod.is_current());
    for name in current.filter_map(|pod| pod.config_map("config-volume")).chain(CONFIG_MAPS) {
        if let Some(text) = cluster.config_map(name)?.and_then(|mut it| it.data.remove("Corefile"))
        {
            return Ok((name.to_owned(), text));
        }
    }
    Err(Unavailable::new("kube-system has no ConfigMap coredns with a Corefile"))
}

impl ClusterCorefile {
    pub fn read(cluster: &Cluster) -> Fact<Self> {
        let (config_map, text) = text(cluster)?;
        Self::assemble(&config_map, &text, &cluster.config_map(CUSTOM)?.unwrap_or_default().data)
    }

    /// Imports are resolved here, because the parser would look for them among this host's files.
    fn assemble(config_map: &str, text: &str, custom: &BTreeMap<String, String>) -> Fact<Self> {
        let mut lines = Vec::new();
        for (line, source) in numbered(config_map, "Corefile", text) {
            let Some(pattern) = imported(line) else {
                lines.push((line, source));
                continue;
            };
            let Some((_, file)) = pattern.rsplit_once("custom/") else { continue };
            let is_match = |key: &str| match file.split_once('*') {
                Some((start, end)) => key.starts_with(start) && key.ends_with(end),
                None => key == file,
            };
            for (key, text) in custom.iter().filter(|(key, _)| is_match(key)) {
                lines.extend(numbered(CUSTOM, key, text).filter(|(it, _)| imported(it).is_none()));
            }
        }
        let (lines, sources): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
        match Corefile::parse(Path::new("Corefile"), lines.join("\n").as_bytes(), 53) {
            Ok(Corefile { blocks, .. }) => {
                Ok(Self { config_map: config_map.to_owned(), blocks, sources })
            }
            Err(error) => {
                let source = error.at.and_then(|at| source_of(&sources, at.line));
                let input = source.map_or(config_map, |source| &source.config_map).to_owned();
                let source =
                    source.map_or(format!("ConfigMap {config_map}"), ConfigMapLine::to_string);
                let reason = format!("cannot parse {source}: {}", error.message);
                Err(Unavailable::unreadable(Input::ConfigMap(input), reason))
            }
        }
    }

    /// The `forward` lines of each block, in the order in which CoreDNS tries them.
    pub fn forwards(&self) -> impl Iterator<Item = Vec<Forward<'_>>> {
        self.blocks.iter().map(|block| self.forwards_in(block))
    }

    /// The `forward` for the root zone, in a block for the root zone.
    pub fn default_forward(&self) -> Option<Forward<'_>> {
        let serves_root = |block: &&Block| block.keys.iter().any(|key| key.zone == Name::root());
        let mut forwards =
            self.blocks.iter().filter(serves_root).flat_map(|it| self.forwards_in(it));
        forwards.find(|forward| forward.from == Name::root())
    }

    fn forwards_in<'a>(&'a self, block: &'a Block) -> Vec<Forward<'a>> {
        let forward = |directive: &'a Directive| {
            let from = directive.args.first()?.zones().ok()?.into_iter().next()?;
            let source = source_of(&self.sources, directive.name.at.line)?;
            Some(Forward { from, source, directive })
        };
        block.directives.iter().filter(|it| it.name.text == "forward").filter_map(forward).collect()
    }
}

impl Forward<'_> {
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.directive.args.iter().skip(1).map(|target| target.as_str())
    }

    pub fn uses_resolv_conf(&self) -> bool {
        self.targets().any(|target| target == crate::ops::host::ETC_RESOLV_CONF)
    }

    pub fn is_sequential(&self) -> bool {
        self.options("policy").flat_map(|policy| &policy.args).any(|it| it.text == "sequential")
    }

    /// Whether this takes every query that a later `forward` for `zone` would match.
    pub fn shadows(&self, zone: &Name) -> bool {
        let excepted = self.options("except").flat_map(|except| &except.args);
        let except = Vec::from_iter(excepted.flat_map(|token| token.zones().unwrap_or_default()));
        let has_next = self.directive.options.iter().any(|it| it.name.text.starts_with("next"));
        !has_next && forward::shadows(&self.from, &except.into(), zone.as_ref())
    }

    fn options(&self, name: &'static str) -> impl Iterator<Item = &Directive> {
        self.directive.options.iter().filter(move |option| option.name.text == name)
    }
}

impl fmt::Display for Forward<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.directive.args.iter().map(|word| word.as_str()).collect();
        write!(f, "`forward {}` ({})", words.join(" "), self.source)
    }
}

impl fmt::Display for ConfigMapLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConfigMap {}, {}:{}", self.config_map, self.key, self.line)
    }
}

fn numbered<'a>(
    config_map: &'a str,
    key: &'a str,
    text: &'a str,
) -> impl Iterator<Item = (&'a str, ConfigMapLine)> {
    let source =
        move |line| ConfigMapLine { config_map: config_map.to_owned(), key: key.to_owned(), line };
    text.lines().zip((1..).map(source))
}

fn imported(line: &str) -> Option<&str> {
    let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
    words.map(|word| word.trim_matches('"')).skip_while(|&word| word != "import").nth(1)
}

fn source_of(sources: &[ConfigMapLine], line: u32) -> Option<&ConfigMapLine> {
    sources.get(usize::try_from(line).ok()?.checked_sub(1)?)
}
