//! A block's cache as the daemon reaches it, apart from any query.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::cache::Store;
use crate::cache::entry::Standing;
use crate::dns::wire::{Name, NameRef};
use crate::plugins::common::stanza::{LaterStanzas, Stanza};
use crate::upstream::{OverriddenNames, ZoneRoute};

pub struct CacheHandle {
    /// See [`crate::plugins::Setup::answers_identity`].
    pub(super) block: u64,
    pub(super) view_name: String,
    pub(super) store: Arc<Store>,
    pub(super) settings: Settings,
    pub(super) stanzas: LaterStanzas,
    pub(super) overridden: Arc<OverriddenNames>,
}

/// The names that a command is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selection {
    Name(#[serde(with = "as_text")] Name),
    Zone(#[serde(with = "as_text")] Name),
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::dns::wire::Name;

    pub fn serialize<S: Serializer>(name: &Name, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(name)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Name, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}

impl Selection {
    pub fn has(&self, name: NameRef<'_>) -> bool {
        match self {
            Self::Name(selected) => name == selected.as_ref(),
            Self::Zone(zone) => name.is_within(zone.as_ref()),
        }
    }
}

impl CacheHandle {
    pub(super) fn stanzas(&self) -> &[Stanza] {
        self.stanzas.get().map_or(&[], |stanzas| stanzas)
    }

    pub fn serves_stale(&self) -> bool {
        self.settings.stale.is_some()
    }

    /// Whether its entries have changed since the last call.
    pub fn take_changed(&self) -> bool {
        self.store.take_changed()
    }

    /// Drops every reply with records of the selected names, and returns their number.
    pub fn flush(&self, selection: &Selection) -> usize {
        self.store.purge(|entry| {
            entry.names().is_some_and(|(name, mut targets)| {
                !selection.has(name.as_ref()) && !targets.any(|it| selection.has(it.as_ref()))
            })
        })
    }

    /// Follows a change of upstreams. `superseded` gives the route that a name no longer has, and
    /// `is_redirected` says whether an alias's target now has another answer.
    pub fn follow_change<'a>(
        &self,
        superseded: impl Fn(NameRef<'_>) -> Option<&'a ZoneRoute>,
        is_redirected: impl Fn(NameRef<'_>) -> bool,
    ) {
        let now = self.store.tick(Instant::now());
        self.store.purge(|entry| {
            let Some((name, mut targets)) = entry.names() else { return false };
            let (route, has_redirected_alias) =
                (superseded(name.as_ref()), targets.any(|it| is_redirected(it.as_ref())));
            drop(targets);
            match route {
                None => !has_redirected_alias,
                Some(_) if entry.backup().is_some() => false,
                Some(route) if entry.standing.is_provisional() && route.has_answered() => false,
                Some(_) => self.settings.demote(entry, Standing::Superseded, now),
            }
        });
    }

    /// Corrects the entries whose age was reckoned by a date that has since been set forward.
    pub fn age_restored(&self, jump: Duration) {
        let now = self.store.tick(Instant::now());
        self.store.retain(|entry| {
            if !entry.standing.is_last_resort() {
                return true;
            }
            let Some(stored) = entry.stored.before(jump) else { return false };
            entry.stored = stored;
            self.settings.allows(entry, now)
        });
    }
}
