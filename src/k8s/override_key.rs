//! Where a cluster keeps its override. Builds without the `kubernetes` feature use this file too.

pub const OVERRIDE_NAMESPACE: &str = "kube-system";
/// The ConfigMap.
pub const OVERRIDE_NAME: &str = "unloop-override";
pub const OVERRIDE_KEY: &str = "upstreams.conf";
