//! A live copy of one kind of object, which workers read while a watch keeps it up to date.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::SystemTime;

use ahash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Notify;

use super::ApiServer;
use super::objects::{Metadata, Object};
use super::watch::Watcher;
use crate::support::log;
use crate::support::metrics::Registry;

/// The lookups over one kind of object. A changed object is removed and inserted in one step.
pub trait Index: Default + Send + Sync + 'static {
    type Object: Object;

    fn insert(&mut self, object: &Arc<Self::Object>);

    fn remove(&mut self, object: &Arc<Self::Object>);

    /// Sees each object that a watch, as opposed to a list, brings.
    fn observe_change(_metrics: &Registry, _metadata: &Metadata) {}
}

/// Which objects of a kind to copy. By default, all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub namespace: Option<String>,
    pub labels: Option<String>,
}

#[derive(Default)]
pub struct Mirror<I> {
    index: RwLock<I>,
    pub progress: Progress,
}

impl<I: Index> Mirror<I> {
    /// Keeps the copy up to date, and never ends. Whatever goes wrong, the last data stays.
    pub async fn follow(self: Arc<Self>, server: Arc<ApiServer>, selection: Selection) {
        Watcher::new(Writer::new(self), server, selection).run().await;
    }

    /// The watch takes the lock for one object at a time, so this never waits long.
    pub fn read(&self) -> RwLockReadGuard<'_, I> {
        self.index.read()
    }
}

/// How far a mirror can be trusted.
#[derive(Default)]
pub struct Progress {
    complete: AtomicBool,
    modified: AtomicU32,
    problem: Mutex<Option<String>>,
    changed: Notify,
}

impl Progress {
    /// Whether a whole list has arrived, so that what the mirror lacks does not exist.
    pub fn is_complete(&self) -> bool {
        self.complete.load(Ordering::Acquire)
    }

    /// The Unix time of the last change.
    pub fn modified(&self) -> u32 {
        self.modified.load(Ordering::Relaxed)
    }

    /// Why the mirror may be out of date.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Waits until anything has changed since the last call. For one caller only.
    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    fn touch(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.modified.store(now.as_secs() as u32, Ordering::Relaxed);
        self.changed.notify_one();
    }
}

/// The writing end of a mirror.
///
/// A new list is merged in object by object, and what it lacks is dropped at its end. So answers go
/// on throughout, and there are never two copies in memory.
pub struct Writer<I: Index> {
    mirror: Arc<Mirror<I>>,
    /// Each object by `namespace/name`, with the number of the last list that it was in.
    known: HashMap<Box<str>, (Arc<I::Object>, u32)>,
    list: u32,
}

impl<I: Index> Writer<I> {
    fn new(mirror: Arc<Mirror<I>>) -> Self {
        Self { mirror, known: HashMap::default(), list: 0 }
    }

    pub fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    pub fn end_list(&mut self) {
        for (_, (gone, _)) in self.known.extract_if(|_, (_, list)| *list != self.list) {
            self.mirror.index.write().remove(&gone);
        }
        self.mirror.progress.complete.store(true, Ordering::Release);
        self.mirror.progress.touch();
    }

    pub fn put(&mut self, json: <I::Object as Object>::Json) {
        let key = key(I::Object::metadata(&json));
        self.replace(key, I::Object::compact(json));
    }

    pub fn delete(&mut self, metadata: &Metadata) {
        self.replace(key(metadata), None);
    }

    fn replace(&mut self, key: Box<str>, new: Option<I::Object>) {
        let old = self.known.remove(&key).map(|(object, _)| object);
        let kept = if old.as_deref() == new.as_ref() {
            old
        } else {
            let new = new.map(Arc::new);
            let mut index = self.mirror.index.write();
            old.iter().for_each(|object| index.remove(object));
            new.iter().for_each(|object| index.insert(object));
            drop(index);
            self.mirror.progress.touch();
            new
        };
        self.known.extend(kept.map(|object| (key, (object, self.list))));
    }

    /// Records why the mirror is out of date, or that it no longer is. Only a change is logged.
    pub fn report(&self, subject: &str, problem: Option<String>) {
        let progress = &self.mirror.progress;
        if progress.problem() == problem {
            return;
        }
        match &problem {
            Some(problem) => log::warning!("plugin/kubernetes: {problem}; retrying"),
            None => log::info!("plugin/kubernetes: following {subject} again"),
        }
        *progress.problem.lock() = problem;
        progress.changed.notify_one();
    }
}

fn key(metadata: &Metadata) -> Box<str> {
    [metadata.namespace.as_str(), &metadata.name].join("/").into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::Namespaces;

    #[test]
    fn an_object_stays_until_a_whole_list_lacks_it() {
        let mirror = Arc::new(Mirror::<Namespaces>::default());
        let mut writer = Writer::new(mirror.clone());
        let list = |writer: &mut Writer<_>, names: [&str; 2]| {
            writer.begin_list();
            for name in names {
                writer.put(serde_json::from_value(json!({"metadata": {"name": name}})).unwrap());
            }
        };
        let present = || [b"a", b"b", b"c"].map(|name| mirror.read().contains(name));

        list(&mut writer, ["a", "b"]);
        assert!(!mirror.progress.is_complete());
        writer.end_list();
        list(&mut writer, ["b", "c"]);
        assert!(mirror.progress.is_complete());
        assert_eq!(present(), [true, true, true]);
        writer.end_list();
        assert_eq!(present(), [false, true, true]);
    }
}
