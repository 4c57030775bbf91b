//! `/health`, `/ready` and `/metrics`.

use crate::plugins::BlockSettings;

/// The HTTP listeners of the running configuration. They live on the control thread's runtime.
#[derive(Default)]
pub struct Endpoints {}

/// The listeners that a new configuration needs, bound but not yet serving.
pub struct Prepared {}

impl Endpoints {
    /// Binds whatever is new, and changes nothing: dropping the result abandons the reload.
    pub fn prepare(&self, _blocks: &[&BlockSettings]) -> anyhow::Result<Prepared> {
        Ok(Prepared {})
    }

    /// Switches over. Addresses that stay keep their sockets and their readiness.
    pub fn commit(&mut self, _prepared: Prepared) {}

    /// Makes `/ready` fail from now on.
    pub fn begin_shutdown(&mut self) {}
}
