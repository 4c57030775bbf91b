//! Finding the administrator's kubeconfig.

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};

use super::{Fact, Unavailable, listed, quoted};
use crate::ops::host::{Distribution, Root};

#[derive(Clone, Debug)]
pub enum Kubeconfig {
    /// The files that kubectl merges when it is given none.
    Ambient(Vec<PathBuf>),
    File(PathBuf),
}

impl Kubeconfig {
    /// The named file, else kubectl's own, else the one that a distribution keeps on the host.
    pub fn find(named: Option<&Path>, root: &Root) -> Fact<Self> {
        if let Some(file) = named {
            return Ok(Self::File(file.to_owned()));
        }
        let mut ambient: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        ambient.retain(|file| file.exists());
        if !ambient.is_empty() {
            return Ok(Self::Ambient(ambient));
        }
        let distributions = Distribution::detect(root).into_iter().chain(Distribution::ALL);
        distributions
            .filter_map(|distribution| root.locate(distribution.kubeconfig()).ok())
            .find(|file| file.exists())
            .map(Self::File)
            .ok_or_else(|| Unavailable::new("no kubeconfig was found: name one with --kubeconfig"))
    }

    pub fn files(&self) -> &[PathBuf] {
        match self {
            Self::Ambient(files) => files,
            Self::File(file) => std::slice::from_ref(file),
        }
    }

    /// The flag, after a space, that leads another command to the same cluster. It may be empty.
    pub fn flag(&self) -> String {
        match self {
            Self::Ambient(_) => String::new(),
            Self::File(file) => format!(" --kubeconfig {}", quoted(file.display())),
        }
    }
}

impl fmt::Display for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&listed(self.files().iter().map(|file| file.display())))
    }
}
