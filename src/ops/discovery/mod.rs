//! What a host and its cluster say about their DNS and their addresses. `doctor`, `cidr` and
//! `reserve` all start from this.

mod api;
mod cluster;
mod kubeconfig;
pub mod objects;
mod ranges;
mod site;

use std::fmt;

pub use api::Api;
pub use cluster::{Cluster, Version};
pub use kubeconfig::Kubeconfig;
pub use ranges::{Range, overlap};
pub use site::Site;

/// Why something could not be found out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

/// Something that was found out, or why it could not be.
pub type Fact<T> = Result<T, Unavailable>;

impl Unavailable {
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}

impl From<anyhow::Error> for Unavailable {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

impl From<&Self> for Unavailable {
    fn from(reason: &Self) -> Self {
        reason.clone()
    }
}

/// Text as one word of a shell command.
pub fn quoted(text: impl fmt::Display) -> String {
    let text = text.to_string().replace('\0', "");
    shlex::try_quote(&text).map(String::from).unwrap_or_default()
}

/// The items with commas between them.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
