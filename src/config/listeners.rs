//! Where blocks listen: each key on each address, grouped into listeners.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::LoadedBlock;
use crate::chain::{Listener, ZoneHandler};
use crate::corefile::{self, Diagnostic, Directive, Key};
use crate::dns::wire::Name;
use crate::plugins::{Mode, bind, prometheus};
use crate::support::metrics::Registry;

/// Each listener takes two sockets on each worker.
const MAX_LISTENERS: usize = 1024;

/// One key of a block on one address.
pub struct BindKey<'a> {
    pub key: &'a Key,
    address: SocketAddr,
    is_bound: bool,
}

pub fn bind_keys<'a>(
    block: &'a corefile::Block,
    bind: Option<&[&Directive]>,
    mode: Mode,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<BindKey<'a>>, Diagnostic> {
    let mut missing = Vec::new();
    let bound = bind.map(|lines| bind::addresses(lines, &mut missing)).transpose()?;
    match missing.first() {
        Some(fault) if mode == Mode::Serve => return Err(fault.clone()),
        _ => warnings.append(&mut missing),
    }
    let is_bound = bound.is_some();
    let addresses = bound.unwrap_or_else(|| vec![(Ipv6Addr::UNSPECIFIED, 0).into()]);
    let on_each = |key: &'a Key| {
        addresses.iter().copied().map(move |mut address| {
            address.set_port(key.port);
            BindKey { key, address, is_bound }
        })
    };
    Ok(block.keys.iter().flat_map(on_each).collect())
}

impl BindKey<'_> {
    pub fn label(&self) -> String {
        match self.is_bound {
            true => format!("{}://{}", self.key.scheme, self.address),
            false => format!("{}://:{}", self.key.scheme, self.key.port),
        }
    }
}

/// A key, and the address that it is bound to, if any.
type Claim<'a> = (Option<SocketAddr>, &'a Key);

/// The listeners so far, each with the key that first called for it.
#[derive(Default)]
pub struct Listeners<'a> {
    by_address: BTreeMap<SocketAddr, (Listener, &'a Key)>,
    taken: HashMap<(&'a Name, u16), Vec<Claim<'a>>>,
    has_certificate: HashSet<SocketAddr>,
}

impl<'a> Listeners<'a> {
    /// Refuses a zone that is already served at this address. A block without `bind` takes every
    /// address. A block with a `view` reserves nothing, and is only warned of if it comes too late.
    pub fn reserve(
        &mut self,
        bind_key: &BindKey<'a>,
        view: Option<&Directive>,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let (key, here) = (bind_key.key, bind_key.is_bound.then_some(bind_key.address));
        let others = self.taken.entry((&key.zone, key.port)).or_default();
        let clashes = |there: Option<_>| here.is_none() || there.is_none() || there == here;
        if let Some((there, first)) = others.iter().find(|(there, _)| clashes(*there)) {
            if let Some(view) = view.filter(|_| *there == here) {
                let (zone, at) = (&key.zone, &first.token.at);
                let warning = view.error(format!("the block at {at} takes every query for {zone}"));
                warnings.push(warning.help("blocks are tried in order: move this one above it"));
                return Ok(());
            }
            let message = format!("zone {} is already served on port {}", key.zone, key.port);
            let help =
                format!("it is defined at {}: merge the two, or `bind` them apart", first.token.at);
            return Err(key.token.error(message).help(help));
        }
        if view.is_none() {
            others.push((here, key));
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        bind_key: &BindKey<'a>,
        block: &LoadedBlock,
        server_zone: usize,
        metrics: &Registry,
    ) -> Result<(), Diagnostic> {
        let &BindKey { key, address, is_bound } = bind_key;
        let settings = &block.settings;
        if self.by_address.len() == MAX_LISTENERS && !self.by_address.contains_key(&address) {
            return Err(key.token.error(format!("there are more than {MAX_LISTENERS} listeners")));
        }
        let (listener, first) = self.by_address.entry(address).or_insert_with(|| {
            let listener = Listener {
                scheme: key.scheme,
                address,
                is_bound,
                label: bind_key.label(),
                timeouts: Default::default(),
                tls: None,
                sockets: settings.sockets,
                handlers: Vec::new(),
                by_zone: HashMap::default(),
                root: None,
                has_views: false,
                all_classes: false,
                on_refused: prometheus::count_refused(metrics, &bind_key.label()),
            };
            (listener, key)
        });
        if listener.scheme != key.scheme {
            let (a, b) = (listener.scheme.min(key.scheme), listener.scheme.max(key.scheme));
            let message = format!("port {} cannot serve both {a}:// and {b}://", key.port);
            return Err(key
                .token
                .error(message)
                .help(format!("the other is at {}", first.token.at)));
        }
        listener.timeouts = settings.timeouts.unwrap_or(listener.timeouts);
        listener.all_classes |= settings.all_classes;
        if key.scheme.is_encrypted() && listener.tls.is_none() {
            listener.tls.clone_from(&settings.tls);
        }
        // When only checking, a certificate that this host lacks is no error.
        if block.directives.contains(&"tls") {
            self.has_certificate.insert(address);
        }
        let block = block.chain.clone();
        listener.add_handler(ZoneHandler { block, server_zone, next_of_zone: None });
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Arc<Listener>>, Diagnostic> {
        let checked = self.by_address.into_values().map(|(listener, key)| {
            if listener.scheme.is_encrypted() && !self.has_certificate.contains(&listener.address) {
                let error =
                    key.token.error(format!("a {}:// listener needs a certificate", key.scheme));
                return Err(error.help("add to the block: tls CERTIFICATE KEY"));
            }
            Ok(Arc::new(listener))
        });
        checked.collect()
    }
}
