//! Takes the place of the kernel cache in a build without its feature.

use super::status::KernelCacheFigures;
use super::worker::WorkerPool;
use crate::config::Config;
use crate::support::log;
use crate::support::metrics::Registry;

const WARNING: &str =
    "plugin/kernel_cache: this build lacks the feature `kernel-cache`; the sockets answer instead";

#[derive(Default)]
pub struct KernelCache {
    is_wanted: bool,
}

impl KernelCache {
    pub async fn configure(&mut self, config: &Config, _: &WorkerPool, _: &Registry) {
        let is_wanted = config.blocks().any(|block| block.offload.is_some());
        if is_wanted && !self.is_wanted {
            log::warning!("{WARNING}");
        }
        self.is_wanted = is_wanted;
    }

    pub async fn catch_up(&self) {}

    pub fn clear(&self) {}

    pub async fn stop(&mut self) {}

    pub fn figures(&self, _: &Registry) -> Option<KernelCacheFigures> {
        None
    }

    pub fn warnings(&self) -> Vec<String> {
        self.is_wanted.then(|| WARNING.to_owned()).into_iter().collect()
    }
}
