//! Every directive, in the order in which CoreDNS 1.14.7 runs them.

use crate::corefile::{Diagnostic, Directive};
use crate::plugins::{self, Setup};

type Loaded = Result<(), Diagnostic>;

/// What it means to use a directive twice in one block.
pub(super) enum Loader {
    /// A second use is an error.
    Once(fn(&Directive, &mut Setup<'_>) -> Loaded),
    /// Each use is loaded in turn, in file order.
    Each(fn(&Directive, &mut Setup<'_>) -> Loaded),
    /// All uses are loaded together, in file order.
    All(fn(&[&Directive], &mut Setup<'_>) -> Loaded),
    /// It says where the block listens, and so is read before the rest.
    Addresses,
    /// A directive from another row has a second plugin here, which a trace calls by this name.
    Also(&'static str, fn(&mut Setup<'_>)),
}

use Loader::{Addresses, All, Also, Each, Once};

pub(super) const DIRECTIVES: &[(&str, Loader)] = &[
    ("root", Each(plugins::root::load)),
    ("cancel", Each(plugins::cancel::load)),
    ("timeouts", Each(plugins::timeouts::load)),
    ("multisocket", Once(plugins::multisocket::load)),
    ("reload", Each(plugins::reload::load)),
    ("nsid", Once(plugins::nsid::load)),
    ("bufsize", Each(plugins::bufsize::load)),
    ("bind", Addresses),
    ("debug", Each(plugins::debug::load)),
    ("ready", Once(plugins::ready::load)),
    ("health", Each(plugins::health::load)),
    ("pprof", Once(plugins::pprof::load)),
    ("prometheus", Once(plugins::prometheus::load)),
    ("errors", Once(plugins::errors::load)),
    ("log", All(plugins::log::load)),
    ("local", All(plugins::local::load)),
    ("any", All(plugins::any::load)),
    ("chaos", All(plugins::chaos::load)),
    ("loadbalance", All(plugins::loadbalance::load)),
    ("rewrite", All(plugins::rewrite::load)),
    ("autopath", All(plugins::autopath::load)),
    ("acl", All(plugins::acl::load)),
    ("forward", Also("override", plugins::forward::host_lines::load)),
    ("cache", Once(plugins::cache::load)),
    ("kernel_cache", Once(plugins::kernel_cache::load)),
    ("header", All(plugins::header::load)),
    ("tls", Once(plugins::tls::load)),
    ("minimal", All(plugins::minimal::load)),
    ("template", All(plugins::template::load)),
    ("hosts", Once(plugins::hosts::load)),
    ("kubernetes", Once(plugins::kubernetes::load)),
    ("file", All(plugins::file::load)),
    ("loop", Once(plugins::loops::load)),
    ("forward", All(plugins::forward::load)),
    ("whoami", All(plugins::whoami::load)),
];

/// CoreDNS's other plugins, which are named as missing rather than as misspelt.
pub(super) const UNSUPPORTED: &[&str] = &[
    "auto",
    "azure",
    "clouddns",
    "dns64",
    "dnssec",
    "dnstap",
    "erratic",
    "etcd",
    "geoip",
    "grpc",
    "grpc_server",
    "https",
    "https3",
    "k8s_external",
    "metadata",
    "nomad",
    "on",
    "proxyproto",
    "quic",
    "route53",
    "secondary",
    "shed",
    "sign",
    "trace",
    "transfer",
    "tsig",
    "view",
];

/// The names of the directives that unloop has, in the order in which they run.
pub fn directive_names() -> impl Iterator<Item = &'static str> {
    DIRECTIVES.iter().filter(|(_, loader)| !matches!(loader, Also(..))).map(|(name, _)| *name)
}
