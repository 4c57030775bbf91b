//! Loading a Corefile: from parsed blocks to chains, grouped by listener.

mod directives;
mod listeners;
#[cfg(test)]
mod sim;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ring::digest;

pub use self::directives::directive_names;
use self::directives::{DIRECTIVES, Loader, UNSUPPORTED};
use self::listeners::{BindKey, Listeners, bind_keys};
use crate::cache::snapshot::checksum;
use crate::chain::{Block, Listener, PluginLabel, ServerZone};
use crate::corefile::{self, Corefile, Diagnostic, Directive, Key};
use crate::dns::wire::{Name, NameRef};
use crate::k8s::ApiContext;
use crate::plugins::cache::CacheHandle;
use crate::plugins::common::stanza::{self, Stanza};
use crate::plugins::{BlockSettings, Mode, ReloadState, Setup, prometheus};
use crate::support::metrics::Registry;
use crate::support::watch::Poller;
use crate::upstream::{Changes, OverriddenNames, RoutingInput};

/// Bounds memory: a directive keeps state for each of its block's zones on each address.
const MAX_PAIRS: usize = 2_000_000;

/// An immutable snapshot of what a Corefile means.
pub struct Config {
    pub listeners: Vec<Arc<Listener>>,
    blocks: Vec<LoadedBlock>,
    pub warnings: Vec<Diagnostic>,
}

/// A block's chain, and what the block asks of the server.
struct LoadedBlock {
    chain: Arc<Block>,
    settings: BlockSettings,
    directives: Vec<&'static str>,
    stanzas: Arc<[Stanza]>,
}

/// What loading needs besides the Corefile.
pub struct Loading<'a> {
    pub mode: Mode,
    pub api_context: &'a Arc<ApiContext>,
    pub metrics: &'a Registry,
    pub poller: &'a Poller,
    pub overridden: &'a Arc<OverriddenNames>,
    pub reload_state: &'a mut ReloadState,
}

impl Config {
    /// Binds nothing and changes nothing, so a failed load leaves a running daemon as it was.
    pub fn load(corefile: &Corefile, mut loading: Loading<'_>) -> Result<Self, Diagnostic> {
        loading.reload_state.forget_unused();
        let mut warnings = corefile.warnings.clone();
        let mut listeners = Listeners::default();
        let (mut blocks, mut pairs) = (Vec::new(), 0);
        for parsed in &corefile.blocks {
            let by_name = directives_by_name(parsed)?;
            let bind_keys = bind_keys(
                parsed,
                by_name.get("bind").map(Vec::as_slice),
                loading.mode,
                &mut warnings,
            )?;
            bind_keys.iter().try_for_each(|bind_key| listeners.reserve(bind_key))?;
            pairs += bind_keys.len() * parsed.directives.len();
            if let Some(bind_key) = bind_keys.first().filter(|_| pairs > MAX_PAIRS) {
                let what = "pairs of a zone and a directive";
                let message = format!("the Corefile is over the limit of {MAX_PAIRS} {what}");
                return Err(bind_key.key.token.error(message));
            }
            let block = load_block(parsed, &by_name, &bind_keys, &mut loading, &mut warnings)?;
            for (server_zone, bind_key) in bind_keys.iter().enumerate() {
                listeners.add(bind_key, &block, server_zone, loading.metrics)?;
            }
            blocks.push(block);
        }
        Ok(Self { listeners: listeners.finish()?, blocks, warnings })
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().map(|block| &*block.chain)
    }

    pub fn settings(&self) -> impl Iterator<Item = &BlockSettings> {
        self.blocks.iter().map(|block| &block.settings)
    }

    pub fn routing_input(&self) -> RoutingInput {
        let stanzas = self.blocks.iter().flat_map(|block| block.stanzas.iter());
        RoutingInput {
            stanzas: stanzas.map(|stanza| stanza.spec.clone()).collect(),
            listeners: self.listeners.iter().map(|listener| listener.address).collect(),
            private_zones: self.settings().flat_map(|it| it.private_zones.clone()).collect(),
        }
    }

    /// Makes the metrics describe this configuration.
    pub fn announce(&self, metrics: &Registry) {
        prometheus::announce_enabled(
            metrics,
            self.blocks.iter().map(|it| (&*it.chain.server_zones, &*it.directives)),
        );
    }

    pub fn caches(&self) -> impl Iterator<Item = &Arc<CacheHandle>> {
        self.settings().filter_map(|settings| settings.cache.as_ref())
    }

    /// Drops the cached answers of names that now go to other upstreams, or keeps them as stale ones.
    pub fn forget_answers(&self, changes: &Changes) {
        let by_stanza: HashMap<_, _> =
            changes.stanzas.iter().map(|it| (Arc::as_ptr(&it.stanza), it)).collect();
        let change = |stanza: &Stanza| by_stanza.get(&Arc::as_ptr(&stanza.spec.stanza));
        for block in &self.blocks {
            let Some(cache) = &block.settings.cache else { continue };
            if changes.may_affect_aliases() || block.stanzas.iter().any(|it| change(it).is_some()) {
                let superseded = |name: NameRef<'_>| {
                    let mut reached = stanza::reached_by(&block.stanzas, name);
                    reached.find_map(|stanza| change(stanza)?.superseded(name))
                };
                cache.follow_change(superseded, |target| changes.affects_alias_to(target));
            }
        }
    }

    /// How many answers the caches hold, and how many they can.
    pub fn cache_size(&self) -> (usize, usize) {
        let caches = self.blocks.iter().filter_map(|block| block.chain.cache.as_ref());
        caches.fold((0, 0), |(held, room), cache| (held + cache.len(), room + cache.capacity()))
    }
}

type ByName<'a> = HashMap<&'static str, Vec<&'a Directive>>;

fn directives_by_name(block: &corefile::Block) -> Result<ByName<'_>, Diagnostic> {
    let mut by_name = ByName::new();
    for directive in &block.directives {
        let word = directive.name.as_str();
        match directive_names().find(|name| *name == word) {
            Some(name) => by_name.entry(name).or_default().push(directive),
            None if UNSUPPORTED.contains(&word) => {
                let help = "remove it, or keep CoreDNS for it and run unloop beside that";
                return Err(directive
                    .error(format!("`{word}` is not supported by unloop"))
                    .help(help));
            }
            None => {
                return Err(directive
                    .name
                    .unknown("directive", &Vec::from_iter(directive_names())));
            }
        }
    }
    Ok(by_name)
}

fn load_block(
    parsed: &corefile::Block,
    by_name: &ByName<'_>,
    bind_keys: &[BindKey<'_>],
    loading: &mut Loading<'_>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<LoadedBlock, Diagnostic> {
    let server_zone = |(index, bind_key): (usize, &BindKey<'_>)| ServerZone {
        index,
        server: bind_key.label(),
        zone: bind_key.key.zone.clone(),
    };
    let server_zones: Vec<_> = bind_keys.iter().enumerate().map(server_zone).collect();
    let mut seen = HashSet::new();
    let zones = parsed.keys.iter().map(|key| &key.zone).filter(|zone| seen.insert(*zone));
    let zones: Vec<Name> = zones.cloned().collect();
    let directives: Vec<_> = directive_names().filter(|name| by_name.contains_key(name)).collect();
    let mut setup = Setup {
        mode: loading.mode,
        zones: &zones,
        server_zones: &server_zones,
        api_context: loading.api_context,
        metrics: loading.metrics,
        poller: loading.poller,
        settings: BlockSettings::default(),
        identity: &identity(parsed),
        answers_identity: answers_identity(&zones, by_name),
        directives: &directives,
        chain: Vec::new(),
        cache: None,
        offload: None,
        stanzas: Arc::default(),
        overridden: loading.overridden,
        warnings,
        reload_state: loading.reload_state,
    };
    let mut labels = Vec::new();
    for (name, loader) in DIRECTIVES {
        let Some(uses) = by_name.get(name) else { continue };
        match (loader, uses.as_slice()) {
            (Loader::Once(_), [first, second, ..]) => {
                let error = second.error(format!("`{name}` can be used only once in a block"));
                return Err(error.help(format!("the first is at {}", first.name.at)));
            }
            (Loader::Once(load) | Loader::Each(load), _) => {
                uses.iter().try_for_each(|directive| load(directive, &mut setup))?;
            }
            (Loader::All(load), _) => load(uses, &mut setup)?,
            (Loader::Also(_, load), _) => load(&mut setup),
            (Loader::Addresses, _) => {}
        }
        labels.resize_with(setup.chain.len(), || match loader {
            Loader::Also(directive, _) => PluginLabel { directive, source: None },
            _ => PluginLabel { directive: name, source: Some(lines_of(uses)) },
        });
    }
    let Setup { settings, chain, cache, offload, stanzas, .. } = setup;
    let stanzas = stanzas.get().cloned().unwrap_or_default();
    let source = parsed.keys.first().map(|key| key.token.at.to_string()).unwrap_or_default();
    let options = settings.options;
    let chain = Arc::new(Block { server_zones, chain, labels, source, cache, offload, options });
    if let (Some(why), Some([directive])) =
        (chain.why_not_offloaded(), by_name.get("kernel_cache").map(Vec::as_slice))
    {
        warnings.push(directive.error(format!("`kernel_cache` has no effect here: {why}")));
    }
    Ok(LoadedBlock { chain, settings, directives, stanzas })
}

/// Where a block uses a directive.
fn lines_of(uses: &[&Directive]) -> String {
    match uses {
        [] => String::new(),
        [only] => only.name.at.to_string(),
        [first, rest @ ..] => format!("{} and {} more", first.name.at, rest.len()),
    }
}

/// A digest of a block's words, whatever lines they stand on.
fn identity(block: &corefile::Block) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    for Key { scheme, zone, port, .. } in &block.keys {
        context.update(format!("{scheme}://{zone}:{port} ").as_bytes());
    }
    add_words(&mut context, &block.directives);
    data_encoding::HEXLOWER.encode(context.finish().as_ref())
}

/// A digest of a block's zones, and of the directives that make or edit the replies that it caches.
/// `forward` is left out, because upstreams are compared name by name.
fn answers_identity(zones: &[Name], by_name: &ByName<'_>) -> u64 {
    let mut context = digest::Context::new(&digest::SHA256);
    for zone in BTreeSet::from_iter(zones) {
        context.update(zone.as_ref().wire());
    }
    let after_cache = DIRECTIVES.iter().map(|row| row.0).skip_while(|name| *name != "cache");
    let others = ["cache", "kernel_cache", "forward", "loop", "tls"];
    let answering = after_cache.filter(|name| !others.contains(name));
    for directive in answering.chain(["root"]).filter_map(|name| by_name.get(name)).flatten() {
        add_words(&mut context, std::slice::from_ref(directive));
    }
    checksum(context.finish().as_ref())
}

fn add_words(context: &mut digest::Context, directives: &[Directive]) {
    context.update(&directives.len().to_be_bytes());
    for directive in directives {
        context.update(&directive.args.len().to_be_bytes());
        for word in [&directive.name].into_iter().chain(&directive.args) {
            context.update(&word.text.len().to_be_bytes());
            context.update(word.text.as_bytes());
        }
        add_words(context, &directive.options);
    }
}
