//! CPU affinity: the load on the last core that we may use, and servers from the first.

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub struct Cores(Vec<usize>);

impl Cores {
    /// Moves this thread, and so every thread that it starts, to the load's core.
    pub fn claim() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cores = Self((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect());
        ensure!(cores.0.len() >= 2, "two cores are needed: one for the server, one for the load");
        move_to(cores.for_load())?;
        Ok(cores)
    }

    pub fn all(&self) -> &[usize] {
        &self.0
    }

    pub fn for_server(&self, workers: usize) -> &[usize] {
        &self.0[..workers]
    }

    pub fn leave_one_for_load(&self, workers: usize) -> bool {
        workers < self.0.len()
    }

    /// Lets the processes that `start` starts use every core.
    #[cfg(feature = "kubernetes")]
    pub fn unpinned<T>(&self, start: impl FnOnce() -> T) -> Result<T> {
        move_to(self.all())?;
        let started = start();
        move_to(self.for_load())?;
        Ok(started)
    }

    fn for_load(&self) -> &[usize] {
        &self.0[self.0.len() - 1..]
    }
}

/// Moves the calling thread.
pub fn move_to(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    Ok(sched_setaffinity(None, &set)?)
}
