//! Every directive, in the order in which CoreDNS 1.14.7 runs them.

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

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
    Placement,
}

use Loader::{All, Each, Once, Placement};

pub(super) const DIRECTIVES: &[(&str, Loader)] = &[
    ("root", Each(super::root::load)),
    ("cancel", Each(super::cancel::load)),
    ("timeouts", Each(super::timeouts::load)),
    ("multisocket", Once(super::multisocket::load)),
    ("reload", All(super::reload::load)),
    ("nsid", Once(super::nsid::load)),
    ("bufsize", All(super::bufsize::load)),
    ("bind", Placement),
    ("debug", Each(super::debug::load)),
    ("ready", Once(super::ready::load)),
    ("health", Each(super::health::load)),
    ("pprof", Once(super::pprof::load)),
    ("prometheus", Once(super::prometheus::load)),
    ("errors", Once(super::errors::load)),
    ("log", All(super::query_log::load)),
    ("local", All(super::local::load)),
    ("any", All(super::any::load)),
    ("chaos", All(super::chaos::load)),
    ("loadbalance", All(super::loadbalance::load)),
    ("rewrite", All(super::rewrite::load)),
    ("autopath", All(super::autopath::load)),
    ("acl", All(super::acl::load)),
    ("cache", Once(super::cache::load)),
    ("header", All(super::header::load)),
    ("tls", Once(super::tls::load)),
    ("minimal", All(super::minimal::load)),
    ("template", All(super::template::load)),
    ("hosts", Once(super::hosts::load)),
    ("kubernetes", Once(super::kubernetes::load)),
    ("file", All(super::file::load)),
    ("loop", Once(super::loops::load)),
    ("forward", All(super::forward::load)),
    ("whoami", All(super::whoami::load)),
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
    DIRECTIVES.iter().map(|(name, _)| *name)
}
