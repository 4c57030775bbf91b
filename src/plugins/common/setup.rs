//! What a directive can see and do while its block is being loaded.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use crate::cache::Store;
use crate::chain::{Offload, Plugin, ServerZone};
use crate::corefile::{Diagnostic, Token};
use crate::dns::wire::Name;
use crate::k8s::ApiContext;
use crate::plugins::BlockSettings;
use crate::plugins::common::stanza::LaterStanzas;
use crate::support::metrics::Registry;
use crate::support::task::Task;
use crate::support::watch::Poller;
use crate::upstream::OverriddenNames;

/// Why a Corefile is being loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Serve,
    /// Nothing is bound, sent or watched, and the host may not be the one that will serve.
    Check,
}

/// State that outlives a reload for as long as a configuration holds on to it.
#[derive(Default)]
pub struct ReloadState(HashMap<(TypeId, String), Weak<dyn Any + Send + Sync>>);

impl ReloadState {
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, state| state.strong_count() > 0);
    }
}

pub struct Setup<'a> {
    pub mode: Mode,
    /// The zones of the block's keys, without repeats.
    pub zones: &'a [Name],
    pub server_zones: &'a [ServerZone],
    #[cfg_attr(not(feature = "kubernetes"), expect(dead_code))]
    pub api_context: &'a Arc<ApiContext>,
    pub metrics: &'a Registry,
    pub poller: &'a Poller,
    pub settings: BlockSettings,
    /// The same for two blocks that have the same text, wherever they stand.
    pub identity: &'a str,
    /// The same for two blocks that give a cache the same answers, if their upstreams are the same.
    pub answers_identity: u64,
    /// The names of the block's directives, in the order in which they run.
    pub directives: &'a [&'static str],
    pub chain: Vec<Box<dyn Plugin>>,
    pub cache: Option<Arc<Store>>,
    pub offload: Option<Offload>,
    pub stanzas: LaterStanzas,
    pub overridden: &'a Arc<OverriddenNames>,
    pub warnings: &'a mut Vec<Diagnostic>,
    pub reload_state: &'a mut ReloadState,
}

impl Setup<'_> {
    /// Appends a plugin to the block's chain.
    pub fn add(&mut self, plugin: impl Plugin) {
        self.chain.push(Box::new(plugin));
    }

    pub fn warn(&mut self, warning: Diagnostic) {
        self.warnings.push(warning);
    }

    /// Reports a file, interface or credential that this host lacks: an error when serving, but
    /// only a warning when checking a Corefile that may be meant for another host.
    pub fn missing_on_host(&mut self, fault: Diagnostic) -> Result<(), Diagnostic> {
        match self.mode {
            Mode::Serve => return Err(fault),
            Mode::Check => self.warn(fault),
        }
        Ok(())
    }

    /// The zones that `arguments` name, or the block's own if there are none.
    pub fn zones_or_default(&self, arguments: &[Token]) -> Result<Vec<Name>, Diagnostic> {
        super::zones_or(arguments, self.zones)
    }

    /// A path, made relative to the block's `root`.
    pub fn path(&self, token: &Token) -> PathBuf {
        self.settings.root.clone().unwrap_or_default().join(&token.text)
    }

    /// Runs `future` on the control thread, unless only checking. Keep the task in the plugin.
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) -> Task {
        match self.mode {
            Mode::Serve => Task::spawn(future),
            Mode::Check => Task::default(),
        }
    }

    /// The value that any block, of this configuration or the running one, made under `key`.
    pub fn shared<T: Any + Send + Sync>(
        &mut self,
        key: &str,
        make: impl FnOnce(&mut Self) -> T,
    ) -> Arc<T> {
        let key = (TypeId::of::<T>(), key.to_owned());
        let live = self.reload_state.0.get(&key).and_then(Weak::upgrade);
        live.and_then(|state| state.downcast().ok()).unwrap_or_else(|| {
            let state = Arc::new(make(self));
            self.reload_state.0.insert(key, Arc::downgrade(&state) as Weak<_>);
            state
        })
    }

    /// The value that this block made under `key` before a reload that left the block unchanged.
    pub fn reload_state<T: Any + Send + Sync>(
        &mut self,
        key: &str,
        make: impl FnOnce(&mut Self) -> T,
    ) -> Arc<T> {
        self.shared(&format!("{}\n{key}", self.identity), make)
    }
}
