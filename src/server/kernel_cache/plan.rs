//! What a configuration asks of the kernel.

use std::collections::HashMap;
use std::sync::Arc;

use super::layout::{ListenerId, MAX_GROUPS};
use crate::chain::{Block, Listener};
use crate::config::Config;
use crate::corefile::Scheme;

#[derive(Default)]
pub struct Plan {
    pub listeners: HashMap<ListenerId, Arc<Listener>>,
    /// Each different list of interfaces that a block has. An empty list stands for the default.
    pub groups: Vec<Vec<String>>,
    /// Why blocks with `kernel_cache` are left out.
    pub refusals: Vec<String>,
}

impl Plan {
    pub fn new(config: &Config, last_id: &mut ListenerId) -> Self {
        let mut plan = Self::default();
        for block in config.blocks() {
            let Some(offload) = &block.offload else { continue };
            let refusal = block.why_not_offloaded().or_else(|| {
                let is_new = !plan.groups.contains(&offload.interfaces);
                if is_new && plan.groups.len() == MAX_GROUPS {
                    return Some(format!("there are over {MAX_GROUPS} lists of interfaces"));
                }
                plan.groups.extend(is_new.then(|| offload.interfaces.clone()));
                None
            });
            let at = &block.source;
            plan.refusals
                .extend(refusal.map(|why| format!("not used in the block at {at}: {why}")));
        }
        for listener in config.listeners.iter().filter(|it| it.scheme == Scheme::Dns) {
            if listener.handlers.iter().any(|handler| plan.group_of(&handler.block).is_some()) {
                last_id.0 = last_id.0.wrapping_add(1);
                plan.listeners.insert(*last_id, listener.clone());
            }
        }
        plan
    }

    /// `None` if the block is not offloaded.
    pub fn group_of(&self, block: &Block) -> Option<u16> {
        let offload = block.offload.as_ref().filter(|_| block.why_not_offloaded().is_none())?;
        self.groups.iter().position(|it| *it == offload.interfaces).map(|group| group as u16)
    }
}
