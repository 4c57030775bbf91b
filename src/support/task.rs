//! Background work that ends with its owner.

use tokio::task::AbortHandle;

/// A spawned future, which is aborted when this is dropped.
#[derive(Debug, Default)]
#[must_use = "the task stops when this is dropped"]
pub struct Task(Option<AbortHandle>);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Some(tokio::spawn(future).abort_handle()))
    }

    pub fn spawn_local(future: impl Future<Output = ()> + 'static) -> Self {
        Self(Some(tokio::task::spawn_local(future).abort_handle()))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}
