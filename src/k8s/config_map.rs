//! The ConfigMap that holds a cluster's override.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Notify;

use super::objects::{Object, ObjectJson};
use super::override_key::{KeyError, OVERRIDE_NAME, OVERRIDE_NAMESPACE, override_in};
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

    /// `None` until the API server has answered. A missing ConfigMap is empty.
    pub fn contents(&self) -> Option<Result<Arc<[u8]>, KeyError>> {
        let latest = || self.reflector.read().0.as_ref().map(|contents| contents.0.clone());
        self.reflector.progress.is_complete().then(|| latest().unwrap_or(Ok(Arc::default())))
    }

    /// Why the contents may be out of date.
    pub fn problem(&self) -> Option<String> {
        self.reflector.progress.problem()
    }
}

#[derive(PartialEq)]
struct Contents(Result<Arc<[u8]>, KeyError>);

impl Object for Contents {
    const PLURAL: &str = "configmaps";

    fn compact(json: ObjectJson) -> Option<Self> {
        let (data, binary) = (json.data.unwrap_or_default(), json.binary_data.unwrap_or_default());
        Some(Self(override_in(&data, &binary).map(Arc::from)))
    }
}

#[derive(Default)]
struct Latest(Option<Arc<Contents>>);

impl Index for Latest {
    type Object = Contents;

    fn insert(&mut self, contents: &Arc<Contents>) {
        self.0 = Some(contents.clone());
    }

    fn remove(&mut self, _: &Arc<Contents>) {
        self.0 = None;
    }
}
