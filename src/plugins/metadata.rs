//! `metadata`: lets some directives read what others know about a query, by label.
//!
//! Nothing is collected. A label's value is worked out when it is read.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::Setup;
use crate::chain::Request;
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::{NameRef, Query};

pub const UPSTREAM: &str = "forward/upstream";
const POD_LABELS: &str = "kubernetes/client-label/";
const LABELS: &[&str] = &[
    UPSTREAM,
    "kubernetes/client-namespace",
    "kubernetes/client-pod-name",
    "kubernetes/endpoint",
    "kubernetes/kind",
    "kubernetes/namespace",
    "kubernetes/parse-error",
    "kubernetes/port-name",
    "kubernetes/protocol",
    "kubernetes/service",
    "log/class",
    "log/type",
    "view/name",
    "zone/wildcard",
];

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    let zones = setup.zones_or_default(&directive.args)?.into();
    setup.settings.metadata =
        Metadata(Some(Arc::new(Providers { zones, list: ArcSwap::default() })));
    Ok(())
}

/// Warns if a directive reads a label that never has a value.
pub fn check_labels<'a>(
    labels: impl IntoIterator<Item = &'a str>,
    at: &Token,
    setup: &mut Setup<'_>,
) {
    for label in labels {
        let fault = at.error(format!("`{label}` has no value"));
        if !setup.settings.metadata.is_on() {
            return setup.warn(fault.help("add `metadata` to the block"));
        }
        if !LABELS.contains(&label) && !label.starts_with(POD_LABELS) {
            setup.warn(fault.suggest(label, LABELS));
        }
    }
}

/// Gives a label's value, from the name that entered the block and the request as it is now.
type Provider = dyn Fn(&str, NameRef<'_>, &Request<'_>) -> Option<String> + Send + Sync;

struct Providers {
    zones: Zones,
    /// A directive that reads labels may be loaded before one that provides them.
    list: ArcSwap<Vec<Arc<Provider>>>,
}

/// A block's labels. Without the directive, there are none.
#[derive(Clone, Default)]
pub struct Metadata(Option<Arc<Providers>>);

impl Metadata {
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn provide(
        &self,
        provider: impl Fn(&str, NameRef<'_>, &Request<'_>) -> Option<String> + Send + Sync + 'static,
    ) {
        if let Some(providers) = &self.0 {
            let mut list = providers.list.load().to_vec();
            list.push(Arc::new(provider));
            providers.list.store(list.into());
        }
    }

    pub fn get(&self, label: &str, request: &Request<'_>) -> Option<String> {
        let providers = self.0.as_ref()?;
        if label == UPSTREAM {
            // A cache hit knows its upstream too, but has asked none.
            let upstream = request.provenance.filter(|it| it.asked.is_some())?.upstream?.address();
            return Some(bare_address(&upstream));
        }
        let original = request.original.and_then(|bytes| Query::parse(bytes).ok());
        let name = original.as_ref().map_or(request.query.name(), Query::name);
        providers.zones.longest_match(name)?;
        providers.list.load().iter().find_map(|provider| provider(label, name, request))
    }
}

/// The address and port of an upstream, without its scheme or any `%NAME`.
pub fn bare_address(upstream: &str) -> String {
    let address = upstream.split_once("://").map_or(upstream, |(_, address)| address);
    match address.split_once('%') {
        Some((ip, rest)) => [ip, &rest[rest.find([']', ':']).unwrap_or(rest.len())..]].concat(),
        None => address.to_owned(),
    }
}
