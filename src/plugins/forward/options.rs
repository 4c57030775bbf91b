//! The lines between the braces of `forward`.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;

use crate::corefile::{Diagnostic, Directive, Location, Token};
use crate::dns::wire::{Name, Rcode};
use crate::plugins::Setup;
use crate::plugins::common::stanza::NextStanzaOn;
use crate::plugins::tls::on_this_host;
use crate::upstream::sources::address::Target;
use crate::upstream::{DohMethod, Options, Policy, Trust};

const NAMES: &[&str] = &[
    "doh_method",
    "except",
    "expire",
    "failfast_all_unhealthy_upstreams",
    "failover",
    "force_tcp",
    "health_check",
    "max_age",
    "max_concurrent",
    "max_connect_attempts",
    "max_fails",
    "max_idle_conns",
    "max_qps",
    "next",
    "next_on_nodata",
    "policy",
    "prefer_udp",
    "read_timeout",
    "resolver",
    "source_address",
    "tls",
    "tls_servername",
];
/// The options after whose one argument CoreDNS lets another option follow on the same line.
const ONE_ARGUMENT: [&str; 11] = [
    "doh_method",
    "expire",
    "max_age",
    "max_concurrent",
    "max_connect_attempts",
    "max_fails",
    "max_idle_conns",
    "policy",
    "read_timeout",
    "source_address",
    "tls_servername",
];
const POLICIES: [(&str, Policy); 3] = [
    ("random", Policy::Random),
    ("round_robin", Policy::RoundRobin),
    ("sequential", Policy::Sequential),
];
const DOH_METHODS: [(&str, DohMethod); 2] = [("GET", DohMethod::Get), ("POST", DohMethod::Post)];
/// The cap on attempts for "no limit", since an upstream that refuses does so in microseconds.
const MOST_ATTEMPTS: u32 = 128;
/// With `health_check 0`, an upstream that refuses would be checked in a busy loop.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Parsed {
    pub options: Options,
    pub except: Vec<Name>,
    pub next_on: NextStanzaOn,
}

pub(super) fn parse(
    directive: &Directive,
    targets: &[(Target, Location)],
    setup: &mut Setup<'_>,
) -> Result<Parsed, Diagnostic> {
    let mut parsed = Parsed::default();
    let lines = directive.split_options(&ONE_ARGUMENT.map(|name| (name, 1)));
    for option in &lines {
        parsed.apply(option, setup)?;
    }
    let link = &parsed.options.link;
    let line = |name| lines.iter().rfind(|option| option.name.as_str() == name);
    if let Some(max_age) =
        line("max_age").filter(|_| link.max_age.is_some_and(|age| age < link.expire))
    {
        return Err(
            max_age.error(format!("`max_age` must be at least `expire`, {:?}", link.expire))
        );
    }
    let has_own_name = |(target, _): &(Target, _)| matches!(target, Target::Server(it) if it.server_name.is_some());
    if let Some(name) = line("tls_servername").filter(|_| targets.iter().any(has_own_name)) {
        return Err(name.error("`tls_servername` cannot be combined with an upstream's own %NAME"));
    }
    Ok(parsed)
}

impl Parsed {
    fn apply(&mut self, option: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
        let flag = || option.exactly::<0>("").map(|_| true);
        let one = |usage| option.exactly::<1>(usage).map(|[token]| token);
        let duration = || one("DURATION")?.duration();
        let limit = || one("NUMBER")?.integer(0..=u32::MAX).map(NonZeroU32::new);
        let options = &mut self.options;
        match option.name.as_str() {
            "except" => self.except.extend(setup.named_zones(option.arguments(1.., "NAME...")?)?),
            "policy" => options.policy = one("POLICY")?.choice("policy", &POLICIES)?,
            "force_tcp" => options.link.force_tcp = flag()?,
            "prefer_udp" => options.prefer_udp = flag()?,
            "failfast_all_unhealthy_upstreams" => options.failfast = flag()?,
            "next_on_nodata" => self.next_on.on_nodata = flag()?,
            "next" => self.next_on.rcodes.extend(rcodes(option)?),
            "failover" => {
                options.failover.extend(rcodes(option)?);
                if options.failover.contains(&Rcode::NOERROR) {
                    return Err(option.error("NOERROR is an answer, so `failover` cannot take it"));
                }
            }
            "max_fails" => options.link.max_fails = limit()?,
            "max_concurrent" => options.max_concurrent = limit()?,
            "max_qps" => options.max_qps = limit()?,
            "max_idle_conns" => options.link.max_idle = limit()?.map(|most| most.get() as usize),
            "max_connect_attempts" => {
                options.max_attempts =
                    Some(limit()?.map_or(MOST_ATTEMPTS, |n| n.get().min(MOST_ATTEMPTS)));
            }
            "expire" => options.link.expire = duration()?,
            "max_age" => options.link.max_age = Some(duration()?).filter(|age| !age.is_zero()),
            "read_timeout" => {
                options.read_timeout = duration()?;
                if options.read_timeout.is_zero() {
                    return Err(option.error("`read_timeout` must be above 0"));
                }
            }
            "health_check" => health_check(option, options)?,
            "source_address" => options.link.source = Some(one("IP")?.parse("an IP address")?),
            "resolver" => {
                let servers = option.arguments(1.., "IP[:PORT]...")?.iter().map(resolver);
                options.resolvers = servers.collect::<Result<_, _>>()?;
            }
            "doh_method" => {
                options.link.doh_method = one("GET|POST")?.choice("method", &DOH_METHODS)?
            }
            "tls" => options.link.trust = trust(option, setup)?,
            "tls_servername" => {
                let name = one("NAME")?;
                let text = name.ascii_name()?;
                ServerName::try_from(text.as_str())
                    .map_err(|_| name.error(format!("`{}` is not a host name", name.text)))?;
                options.link.server_name = Some(text);
            }
            _ => return Err(option.name.unknown("option", NAMES)),
        }
        option.no_options()
    }
}

fn rcodes(option: &Directive) -> Result<Vec<Rcode>, Diagnostic> {
    option.arguments(1.., "RCODE...")?.iter().map(|token| token.parse("a reply code")).collect()
}

fn resolver(token: &Token) -> Result<SocketAddr, Diagnostic> {
    let bare = token.as_str().parse::<IpAddr>().map(|ip| SocketAddr::new(ip, 53));
    bare.or_else(|_| token.parse("an IP address, with or without a port"))
}

fn health_check(option: &Directive, options: &mut Options) -> Result<(), Diagnostic> {
    let usage = || option.usage("DURATION [no_rec] [domain NAME]");
    let mut words = option.args.iter();
    options.link.check_interval =
        words.next().ok_or_else(usage)?.duration()?.max(MIN_CHECK_INTERVAL);
    while let Some(word) = words.next() {
        match word.as_str() {
            "no_rec" => options.link.check_recursion = false,
            "domain" => {
                options.link.check_name = Some(words.next().ok_or_else(usage)?.parse("a name")?)
            }
            _ => return Err(word.unknown("setting", &["no_rec", "domain"])),
        }
    }
    Ok(())
}

fn trust(option: &Directive, setup: &mut Setup<'_>) -> Result<Option<Trust>, Diagnostic> {
    let files = option.arguments(..=3, "[CA] | CERTIFICATE KEY [CA]")?;
    let files: Vec<_> = files.iter().map(|file| setup.path(file)).collect();
    let (identity, ca) = match files.as_slice() {
        [] => return Ok(None),
        [certificate, key, ca @ ..] => (Some((&**certificate, &**key)), ca.first()),
        [ca] => (None, Some(ca)),
    };
    let loaded = crate::support::tls::client_config(ca.map(|ca| &**ca), identity);
    Ok(on_this_host(loaded, &option.name, setup)?.map(|config| Trust(Arc::new(config))))
}
