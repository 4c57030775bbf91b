//! Whether the process should be sent queries.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::plugins::{BlockSettings, Readiness, ReadyMode};

/// A plugin in a block that has `ready`.
pub struct Check {
    plugin: Arc<dyn Readiness>,
    monitor: ReadyMode,
}

impl Check {
    pub fn all_of(block: &BlockSettings) -> impl Iterator<Item = Self> {
        let check = |plugin| Some(Self { plugin: Arc::clone(plugin), monitor: block.ready?.1 });
        block.readiness.iter().filter_map(check)
    }
}

#[derive(Default)]
pub struct Ready(Mutex<State>);

/// Gives the reason for which the daemon is not ready, if there is one.
pub type Condition = Box<dyn Fn() -> Option<String> + Send>;

#[derive(Default)]
struct State {
    conditions: Vec<Condition>,
    checks: Vec<Check>,
    /// The directives that have been ready, under this configuration or an earlier one.
    have_passed: BTreeSet<&'static str>,
    stopping: bool,
    is_override_lost: bool,
}

impl Ready {
    /// Replaces the checks. A directive that was ready stays so, unless monitored continuously.
    pub fn watch(&self, checks: Vec<Check>) {
        let mut state = self.0.lock();
        state.note_passes();
        state.checks = checks;
    }

    pub fn add_condition(&self, condition: Condition) {
        self.0.lock().conditions.push(condition);
    }

    pub fn set_override_lost(&self, is_lost: bool) {
        self.0.lock().is_override_lost = is_lost;
    }

    pub fn begin_shutdown(&self) {
        self.0.lock().stopping = true;
    }

    /// The body of a failing `/ready`: the names of the directives that are not ready.
    pub fn why_not_ready(&self) -> Option<String> {
        let mut state = self.0.lock();
        if state.stopping {
            return Some("Shutting down".to_owned());
        }
        if state.is_override_lost {
            return Some("The override is broken, and has no good copy".to_owned());
        }
        if let Some(reason) = state.conditions.iter().find_map(|why_not_ready| why_not_ready()) {
            return Some(reason);
        }
        state.note_passes();
        let counts = |check: &&Check| {
            check.monitor == ReadyMode::Continuously
                || !state.have_passed.contains(check.plugin.name())
        };
        let waiting = Vec::from_iter(unready(state.checks.iter().filter(counts)));
        (!waiting.is_empty()).then(|| waiting.join(","))
    }
}

impl State {
    fn note_passes(&mut self) {
        let waiting = unready(self.checks.iter());
        let names = self.checks.iter().map(|check| check.plugin.name());
        self.have_passed.extend(names.filter(|name| !waiting.contains(name)));
    }
}

fn unready<'a>(checks: impl Iterator<Item = &'a Check>) -> BTreeSet<&'static str> {
    checks.filter(|check| !check.plugin.is_ready()).map(|check| check.plugin.name()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::time::Duration;

    use super::*;

    impl Readiness for AtomicBool {
        fn name(&self) -> &'static str {
            "kubernetes"
        }

        fn is_ready(&self) -> bool {
            self.load(Relaxed)
        }

        fn startup_timeout(&self) -> Duration {
            Duration::ZERO
        }

        fn problem(&self) -> Option<String> {
            None
        }
    }

    /// Watches one plugin that is not ready yet, and gives the switch that makes it so.
    fn load(ready: &Ready, monitor: ReadyMode) -> Arc<AtomicBool> {
        let plugin = Arc::new(AtomicBool::new(false));
        ready.watch(vec![Check { plugin: plugin.clone(), monitor }]);
        plugin
    }

    #[test]
    fn readiness_survives_a_reload_even_if_nobody_asked() {
        let ready = Ready::default();
        let plugin = load(&ready, ReadyMode::UntilReady);
        assert_eq!(ready.why_not_ready().as_deref(), Some("kubernetes"));
        plugin.store(true, Relaxed);
        load(&ready, ReadyMode::UntilReady);
        assert_eq!(ready.why_not_ready(), None);
    }

    #[test]
    fn continuous_monitoring_can_fail_again() {
        let ready = Ready::default();
        let plugin = load(&ready, ReadyMode::Continuously);
        plugin.store(true, Relaxed);
        assert_eq!(ready.why_not_ready(), None);
        plugin.store(false, Relaxed);
        assert_eq!(ready.why_not_ready().as_deref(), Some("kubernetes"));
    }

    #[test]
    fn blocks_without_the_directive_do_not_count() {
        let readiness: Vec<Arc<dyn Readiness>> = vec![Arc::new(AtomicBool::new(false))];
        assert_eq!(Check::all_of(&BlockSettings { readiness, ..Default::default() }).count(), 0);
    }
}
