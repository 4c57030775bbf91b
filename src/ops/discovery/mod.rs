//! What a host and its cluster say about their DNS and their addresses. `doctor`, `cidr` and
//! `reserve` all start from this.

mod api;
mod cluster;
mod kubeconfig;
pub mod objects;
mod ranges;
mod running_pods;
mod site;

use std::fmt;

pub use api::{Api, escaped};
pub use cluster::{Cluster, Version};
pub use kubeconfig::Kubeconfig;
pub use ranges::{Range, overlap};
pub use running_pods::{RunningPod, running_pods};
pub use site::Site;

/// Why something could not be found out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Unavailable {
    reason: String,
    /// Set if the input is there, but cannot be read or parsed.
    pub unreadable: Option<Input>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A file that the reason names.
    File,
    /// A ConfigMap in kube-system.
    ConfigMap(String),
    /// The state directory, or the daemon that listens in it.
    Daemon,
}

/// Something that was found out, or why it could not be.
pub type Fact<T> = Result<T, Unavailable>;

impl Unavailable {
    pub fn new(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), unreadable: None }
    }

    pub fn unreadable(input: Input, reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), unreadable: Some(input) }
    }
}

/// For the errors of reading a host's files.
impl From<anyhow::Error> for Unavailable {
    fn from(error: anyhow::Error) -> Self {
        Self::unreadable(Input::File, format_args!("{error:#}"))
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
