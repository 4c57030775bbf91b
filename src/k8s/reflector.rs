//! A live copy of one kind of object, which workers read while a watch keeps it up to date.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::SystemTime;

use ahash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Notify;

use super::ApiServer;
use super::list_watch::ListWatch;
use super::objects::{Metadata, Object, ObjectJson};
use crate::support::log;
use crate::support::metrics::Registry;

/// The lookups over one kind of object. A changed object is removed and inserted in one step.
pub trait Index: Default + Send + Sync + 'static {
    type Object: Object;

    fn insert(&mut self, object: &Arc<Self::Object>);

    fn remove(&mut self, object: &Arc<Self::Object>);

    /// Called for each object that a watch adds or changes, but not for those of a list.
    fn observe_change(_metrics: &Registry, _metadata: &Metadata) {}
}

/// Which objects of a kind to copy. By default, all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub namespace: Option<String>,
    /// One object, which a role can grant without the rest of its kind.
    pub name: Option<String>,
    pub labels: Option<String>,
}

#[derive(Default)]
pub struct Reflector<I> {
    index: RwLock<I>,
    pub progress: Progress,
}

impl<I: Index> Reflector<I> {
    /// Keeps the copy up to date, and never ends. Whatever goes wrong, the last data stays.
    pub async fn follow(self: Arc<Self>, server: Arc<ApiServer>, selection: Selection) {
        ListWatch::new(Writer::new(self), server, selection).run().await;
    }

    /// The watch takes the lock for one object at a time, so this never waits long.
    pub fn read(&self) -> RwLockReadGuard<'_, I> {
        self.index.read()
    }
}

/// Whether a reflector's copy is complete and up to date.
#[derive(Default)]
pub struct Progress {
    complete: AtomicBool,
    modified: AtomicU32,
    problem: Mutex<Option<String>>,
    /// Signalled when anything has changed. For one waiter only.
    pub(super) changed: Notify,
}

impl Progress {
    /// Whether a whole list has arrived, so that what the reflector lacks does not exist.
    pub fn is_complete(&self) -> bool {
        self.complete.load(Ordering::Acquire)
    }

    /// The Unix time of the last change.
    pub fn modified(&self) -> u32 {
        self.modified.load(Ordering::Relaxed)
    }

    /// Why the reflector may be out of date.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    fn record_change(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.modified.store(now.as_secs() as u32, Ordering::Relaxed);
        self.changed.notify_one();
    }
}

/// The writing end of a reflector.
///
/// A new list is merged in object by object, and what it lacks is dropped at its end. So answers go
/// on throughout, and there are never two copies in memory.
pub struct Writer<I: Index> {
    reflector: Arc<Reflector<I>>,
    /// Each object by `namespace/name`, with the number of the last list that it was in.
    objects: HashMap<Box<str>, (Arc<I::Object>, u32)>,
    list: u32,
}

impl<I: Index> Writer<I> {
    fn new(reflector: Arc<Reflector<I>>) -> Self {
        Self { reflector, objects: HashMap::default(), list: 0 }
    }

    pub fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    pub fn end_list(&mut self) {
        for (_, (gone, _)) in self.objects.extract_if(|_, (_, list)| *list != self.list) {
            self.reflector.index.write().remove(&gone);
        }
        self.reflector.progress.complete.store(true, Ordering::Release);
        self.reflector.progress.record_change();
    }

    pub fn put(&mut self, json: ObjectJson) {
        let key = key(&json.metadata);
        self.replace(key, I::Object::compact(json));
    }

    pub fn delete(&mut self, metadata: &Metadata) {
        self.replace(key(metadata), None);
    }

    fn replace(&mut self, key: Box<str>, new: Option<I::Object>) {
        let old = self.objects.remove(&key).map(|(object, _)| object);
        let kept = if old.as_deref() == new.as_ref() {
            old
        } else {
            let new = new.map(Arc::new);
            let mut index = self.reflector.index.write();
            if let Some(old) = &old {
                index.remove(old);
            }
            if let Some(new) = &new {
                index.insert(new);
            }
            drop(index);
            self.reflector.progress.record_change();
            new
        };
        if let Some(object) = kept {
            self.objects.insert(key, (object, self.list));
        }
    }

    /// Records why the reflector is out of date, or that it no longer is. Only a change is logged.
    pub fn report(&self, subject: &str, problem: Option<String>) {
        let progress = &self.reflector.progress;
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
        let reflector = Arc::new(Reflector::<Namespaces>::default());
        let mut writer = Writer::new(reflector.clone());
        let list = |writer: &mut Writer<_>, names: [&str; 2]| {
            writer.begin_list();
            for name in names {
                writer.put(serde_json::from_value(json!({"metadata": {"name": name}})).unwrap());
            }
        };
        let present = || [b"a", b"b", b"c"].map(|name| reflector.read().contains(name));

        list(&mut writer, ["a", "b"]);
        assert!(!reflector.progress.is_complete());
        writer.end_list();
        list(&mut writer, ["b", "c"]);
        assert!(reflector.progress.is_complete());
        assert_eq!(present(), [true, true, true]);
        writer.end_list();
        assert_eq!(present(), [false, true, true]);
    }
}
