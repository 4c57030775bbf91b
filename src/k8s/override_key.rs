//! Where a cluster keeps its override. Builds without the `kubernetes` feature use this file too.

use std::collections::BTreeMap;

pub const OVERRIDE_NAMESPACE: &str = "kube-system";
/// The ConfigMap.
pub const OVERRIDE_NAME: &str = "unloop-override";
pub const OVERRIDE_KEY: &str = "upstreams.conf";

/// A ConfigMap's `data` or `binaryData`.
pub type Keys = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// As when kubectl has named the key after a file.
    #[error(
        "configmap/{OVERRIDE_NAME} has the key `{0}` and no `{OVERRIDE_KEY}`: rename the key, or \
         delete the ConfigMap"
    )]
    Misnamed(String),
    #[error("configmap/{OVERRIDE_NAME} has a `{OVERRIDE_KEY}` in `binaryData` that is not base64")]
    NotBase64,
}

/// The override file in a ConfigMap. It is empty if there is no key at all.
pub fn override_in(data: &Keys, binary_data: &Keys) -> Result<Vec<u8>, KeyError> {
    // kubectl puts a file in `binaryData` if it is not UTF-8, as a comment in it may not be.
    match (data.get(OVERRIDE_KEY), binary_data.get(OVERRIDE_KEY)) {
        (Some(text), _) => Ok(text.clone().into_bytes()),
        (None, Some(encoded)) => {
            data_encoding::BASE64.decode(encoded.as_bytes()).map_err(|_| KeyError::NotBase64)
        }
        (None, None) => match data.keys().chain(binary_data.keys()).next() {
            Some(other) => Err(KeyError::Misnamed(other.clone())),
            None => Ok(Vec::new()),
        },
    }
}
