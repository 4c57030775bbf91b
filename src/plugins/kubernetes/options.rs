//! The lines between the directive's braces.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

use ahash::HashSet;
use regex::Regex;

use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::k8s::{Access, Certificates, Limits};
use crate::plugins::Setup;

pub const DEFAULT_TTL: u32 = 5;
pub const MAX_TTL: u32 = 3600;
const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
/// That of the Go client, for when only a rate is given.
const DEFAULT_BURST: u32 = 10;
const LONGEST_SPACING: Duration = Duration::from_secs(3600);
const MAX_IN_FLIGHT: u32 = 1_000_000;

const KNOWN: &[&str] = &[
    "endpoint",
    "tls",
    "kubeconfig",
    "pods",
    "ttl",
    "fallthrough",
    "namespaces",
    "namespace_labels",
    "labels",
    "endpoint_pod_names",
    "noendpoints",
    "zonal",
    "ignore",
    "startup_timeout",
    "apiserver_qps",
    "apiserver_burst",
    "apiserver_max_inflight",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodNames {
    #[default]
    Disabled,
    Insecure,
    Verified,
}

const POD_NAMES: [(&str, PodNames); 3] = [
    ("disabled", PodNames::Disabled),
    ("insecure", PodNames::Insecure),
    ("verified", PodNames::Verified),
];

#[derive(Default)]
pub struct Options {
    pub access: Access,
    pub limits: Limits,
    pub labels: Option<String>,
    pub namespace_labels: Option<String>,
    pub watch_endpoints: bool,
    pub startup_timeout: Duration,
    pub pods: PodNames,
    /// The only ones to show, unless empty.
    pub namespaces: HashSet<Box<[u8]>>,
    pub endpoint_pod_names: bool,
    pub ignore_empty_service: bool,
    /// Whether headless Services have names for each topology zone.
    pub zonal: bool,
    pub ttl: u32,
    pub fallthrough: Zones,
}

impl Options {
    pub fn parse(directive: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        let mut options = Self {
            access: access(directive, setup)?,
            limits: Limits { burst: DEFAULT_BURST, ..Limits::default() },
            watch_endpoints: true,
            startup_timeout: DEFAULT_STARTUP_TIMEOUT,
            ttl: DEFAULT_TTL,
            ..Self::default()
        };
        for option in &directive.options {
            options.add(option, setup)?;
            if options.zonal && !options.watch_endpoints {
                return Err(option.error("`zonal` and `noendpoints` exclude each other"));
            }
            if options.namespace_labels.is_some() && !options.namespaces.is_empty() {
                return Err(option.error("`namespaces` and `namespace_labels` exclude each other"));
            }
        }
        if let Err(error) = options.access.config() {
            let error = directive.error(format!("{error:#}"));
            setup.missing_on_host(match options.access {
                Access::InCluster => error.help("outside a pod, add `kubeconfig FILE`"),
                _ => error,
            })?;
        }
        Ok(options)
    }

    fn add(&mut self, option: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
        let only = |usage| option.exactly(usage).map(|[argument]| argument);
        let flag = || option.exactly::<0>("").map(|_| true);
        option.no_options()?;
        match option.name.as_str() {
            "endpoint" | "tls" | "kubeconfig" => {}
            "pods" => self.pods = only("disabled|insecure|verified")?.choice("mode", &POD_NAMES)?,
            "ttl" => self.ttl = setup.first_argument(option, "SECONDS")?.integer(0..=MAX_TTL)?,
            "fallthrough" => self.fallthrough = setup.fallthrough(option)?,
            "namespaces" => {
                let names = option.arguments(1.., "NAMESPACE...")?;
                self.namespaces.extend(names.iter().map(|name| name.text.as_bytes().into()));
            }
            "namespace_labels" => self.namespace_labels = Some(selector(option)?),
            "labels" => self.labels = Some(selector(option)?),
            "endpoint_pod_names" => self.endpoint_pod_names = flag()?,
            "noendpoints" => self.watch_endpoints = !flag()?,
            "zonal" => self.zonal = flag()?,
            "ignore" => {
                let what = setup.first_argument(option, "empty_service")?;
                self.ignore_empty_service = what.choice("value", &[("empty_service", true)])?;
            }
            "startup_timeout" => {
                self.startup_timeout = setup.first_argument(option, "DURATION")?.duration()?
            }
            "apiserver_qps" => self.limits.spacing = spacing(only("RATE")?)?,
            "apiserver_burst" => {
                let burst = NonZeroU32::new(only("COUNT")?.integer(0..=u32::MAX)?);
                self.limits.burst = burst.map_or(DEFAULT_BURST, NonZeroU32::get);
            }
            "apiserver_max_inflight" => {
                self.limits.in_flight = NonZeroU32::new(only("COUNT")?.integer(0..=MAX_IN_FLIGHT)?);
            }
            "multicluster" => {
                return Err(option.error("the option `multicluster` is not supported"));
            }
            name @ ("upstream" | "resyncperiod") => {
                let error = option.error(format!("the option `{name}` is obsolete"));
                return Err(error.help("remove this line, which CoreDNS also refuses"));
            }
            _ => return Err(option.name.unknown("option", KNOWN)),
        }
        Ok(())
    }
}

/// As in CoreDNS, `kubeconfig` beats `endpoint`, and the last of each counts.
fn access(directive: &Directive, setup: &mut Setup<'_>) -> Result<Access, Diagnostic> {
    let last = |name| directive.options.iter().rfind(|option| option.name.as_str() == name);
    let mut ignore = |name, reason| {
        if let Some(option) = last(name) {
            setup.warn(option.error(format!("`{name}` has no effect {reason}")));
        }
    };
    if let Some(option) = last("kubeconfig") {
        let arguments = option.arguments(1..=2, "FILE [CONTEXT]")?;
        ignore("endpoint", "beside `kubeconfig`");
        ignore("tls", "beside `kubeconfig`");
        let context = arguments.get(1).map(|context| context.text.clone());
        return Ok(Access::Kubeconfig { paths: vec![arguments[0].as_str().into()], context });
    }
    let Some(endpoint) = last("endpoint") else {
        ignore("tls", "without `endpoint`");
        return Ok(Access::InCluster);
    };
    let urls = endpoint.arguments(1.., "URL")?;
    if let Some(second) = urls.get(1) {
        setup.warn(second.error("only the first endpoint is used"));
    }
    let files = last("tls").map(|option| option.exactly("CERT KEY CA")).transpose()?;
    let certificates = files.map(|files| {
        let [certificate, key, authority] = files.each_ref().map(|file| file.as_str().into());
        Certificates { certificate, key, authority }
    });
    Ok(Access::Endpoint { url: urls[0].text.clone(), certificates })
}

/// The time between requests at a rate per second. A rate of 0 is no limit.
fn spacing(rate: &Token) -> Result<Duration, Diagnostic> {
    match rate.parse::<f64>("a number")? {
        0.0 => Ok(Duration::ZERO),
        per_second => Duration::try_from_secs_f64(per_second.recip())
            .ok()
            .filter(|spacing| *spacing <= LONGEST_SPACING)
            .ok_or_else(|| rate.error("the rate must be 0, or at least one request an hour")),
    }
}

/// The API server applies a selector. It is checked here so that a typo fails at load time.
fn selector(option: &Directive) -> Result<String, Diagnostic> {
    let words: Vec<_> = option.arguments(1.., "SELECTOR")?.iter().map(Token::as_str).collect();
    let selector = words.join(" ");
    if !is_selector(&selector) {
        let error = option.args[0].error(format!("`{selector}` is not a label selector"));
        return Err(error.help("write it as for kubectl, such as `app=web,tier in (a, b),!test`"));
    }
    Ok(selector)
}

fn is_selector(text: &str) -> bool {
    static SELECTOR: LazyLock<Regex> = LazyLock::new(|| {
        let word = "[[:alnum:]](?:[-_.[:alnum:]]*[[:alnum:]])?";
        let (key, value) = (format!("(?:{word}/)?{word}"), format!(" *(?:{word})? *"));
        let test = format!(r" *(?:==?|!=){value}| +(?:in|notin) *\({value}(?:,{value})*\)");
        let term = format!(" *(?:! *{key}|{key}(?:{test})?) *");
        Regex::new(&format!("^{term}(?:,{term})*$")).expect("a valid pattern")
    });
    SELECTOR.is_match(text)
}

#[cfg(test)]
mod tests {
    use super::is_selector;

    #[test]
    fn selectors_are_those_of_kubectl() {
        for good in ["a", "!a", "a=", "a.io/b == c, d!=e", "tier in (a, b),x notin(y)"] {
            assert!(is_selector(good), "{good}");
        }
        for bad in ["", "a b", "a=b,", "!a=b", "a in b", "a in (b", "a=b=c", "-a", "a=b&limit=1"] {
            assert!(!is_selector(bad), "{bad}");
        }
    }
}
