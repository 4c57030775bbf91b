//! A value, and where it came from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::anyhow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting<T> {
    pub value: T,
    pub origin: Origin,
}

/// Where a value was set. It displays as a phrase to put in brackets after the value.
///
/// For k3s and RKE2, each variant overrides those above it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A guess at the usual value, because the real one is not in this node's files.
    Assumed,
    /// The program's own default.
    Default,
    /// A file that the program wrote for its kubelet when it last started.
    Generated(PathBuf),
    /// A variable in a unit or its environment file.
    Environment(PathBuf),
    /// A key in k3s's or RKE2's config.yaml, or in a drop-in.
    Config(PathBuf),
    /// A command-line flag, in a unit, an environment file, an arguments file or a static pod.
    Flag(PathBuf),
    /// A field in a KubeletConfiguration.
    KubeletConfig(PathBuf),
    /// A flag that k3s or RKE2 passes on to its kubelet.
    KubeletArg(PathBuf),
}

impl Origin {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Assumed | Self::Default => None,
            Self::Generated(file)
            | Self::Environment(file)
            | Self::Config(file)
            | Self::Flag(file)
            | Self::KubeletConfig(file)
            | Self::KubeletArg(file) => Some(file),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assumed => f.write_str("assumed"),
            Self::Default => f.write_str("the default"),
            Self::Generated(file) => write!(f, "recorded in {}", file.display()),
            Self::Environment(file) => write!(f, "set by a variable in {}", file.display()),
            Self::Config(file) | Self::KubeletConfig(file) => {
                write!(f, "set in {}", file.display())
            }
            Self::Flag(file) => write!(f, "set by a flag in {}", file.display()),
            Self::KubeletArg(file) => write!(f, "set by kubelet-arg in {}", file.display()),
        }
    }
}

impl<T> Setting<T> {
    pub(super) fn new(value: T, origin: Origin) -> Self {
        Self { value, origin }
    }

    /// This setting, unless its value is only a guess.
    pub fn known(&self) -> Option<&Self> {
        (self.origin != Origin::Assumed).then_some(self)
    }

    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Setting<U> {
        Setting::new(convert(self.value), self.origin)
    }
}

/// Parses a setting that may be repeated, and whose values may hold commas. `None` if it is unset.
pub(super) fn parse_list<T: FromStr>(
    name: &str,
    values: impl IntoIterator<Item = Setting<String>>,
) -> anyhow::Result<Option<Setting<Vec<T>>>> {
    let mut list = Vec::new();
    let mut last_origin = None;
    for Setting { value, origin } in values {
        for item in value.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            list.push(item.parse().map_err(|_| anyhow!("invalid {name} {item:?} ({origin})"))?);
            last_origin = Some(origin.clone());
        }
    }
    Ok(last_origin.map(|origin| Setting::new(list, origin)))
}
