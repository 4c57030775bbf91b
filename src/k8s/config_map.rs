//! The ConfigMap that holds a cluster's override.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Notify;

use super::objects::{Object, ObjectJson};
use super::override_name::{OVERRIDE_NAME, OVERRIDE_NAMESPACE};
use super::{Access, ApiContext, ApiServer, Index, Limits, Reflector, Selection};
use crate::support::task::Task;

/// The ConfigMap, followed until this is dropped.
pub struct OverrideConfigMap {
    reflector: Arc<Reflector<Latest>>,
    _tasks: [Task; 2],
}

impl OverrideConfigMap {
    /// Without a kubeconfig it uses the pod's service account. It signals `changed` on each change.
    pub fn follow(
        kubeconfig: Option<&Path>,
        context: &Arc<ApiContext>,
        changed: Arc<Notify>,
    ) -> Self {
        let access = Access::of(kubeconfig);
        let server = Arc::new(ApiServer::new(access, Limits::default(), context.clone()));
        let selection = Selection {
            namespace: Some(OVERRIDE_NAMESPACE.to_owned()),
            name: Some(OVERRIDE_NAME.to_owned()),
            labels: None,
        };
        let reflector = Arc::new(Reflector::<Latest>::default());
        let (following, signalling) = (reflector.clone(), reflector.clone());
        let signal = async move {
            loop {
                signalling.progress.changed.notified().await;
                changed.notify_one();
            }
        };
        let _tasks = [Task::spawn(following.follow(server, selection)), Task::spawn(signal)];
        Self { reflector, _tasks }
    }

    /// `None` until the API server has answered. A missing ConfigMap or key is empty.
    pub fn contents(&self) -> Option<Arc<[u8]>> {
        self.reflector.progress.is_complete().then(|| self.reflector.read().0.clone())
    }

    /// Why the contents may be out of date.
    pub fn problem(&self) -> Option<String> {
        self.reflector.progress.problem()
    }
}

#[derive(PartialEq)]
struct Contents(Arc<[u8]>);

impl Object for Contents {
    const PLURAL: &str = "configmaps";

    fn compact(json: ObjectJson) -> Option<Self> {
        let text = json.data.and_then(|it| it.upstreams).map(String::into_bytes);
        // kubectl puts a file there if it is not UTF-8, as a comment in it may not be.
        let binary = || data_encoding::BASE64.decode(json.binary_data?.upstreams?.as_bytes()).ok();
        text.or_else(binary).map(|bytes| Self(bytes.into()))
    }
}

#[derive(Default)]
struct Latest(Arc<[u8]>);

impl Index for Latest {
    type Object = Contents;

    fn insert(&mut self, contents: &Arc<Contents>) {
        self.0 = contents.0.clone();
    }

    fn remove(&mut self, _: &Arc<Contents>) {
        self.0 = Arc::default();
    }
}
