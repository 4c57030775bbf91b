//! Finding the administrator's kubeconfig.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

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

    /// The start of a kubectl command for this cluster. MicroK8s and RKE2 put none on the PATH.
    pub fn kubectl(&self) -> String {
        let is_kept_by = |distribution: Distribution| {
            let kept = Path::new(distribution.kubeconfig()).canonicalize();
            matches!((self, kept), (Self::File(file), Ok(kept)) if *file == kept)
        };
        if is_kept_by(Distribution::MicroK8s) {
            "sudo microk8s kubectl".to_owned()
        } else if is_kept_by(Distribution::Rke2) {
            self.command("/var/lib/rancher/rke2/bin/kubectl")
        } else {
            self.command("kubectl")
        }
    }

    /// A command that is led to this cluster, under sudo if only root may read the file.
    pub fn command(&self, program: &str) -> String {
        let is_roots = |it: fs::Metadata| it.uid() == 0 && it.mode() & 0o004 == 0;
        let needs_root = matches!(self, Self::File(file) if file.metadata().is_ok_and(is_roots));
        format!("{}{program}{}", if needs_root { "sudo " } else { "" }, self.flag())
    }

    /// The flag, after a space, that leads another command to the same cluster. It may be empty.
    fn flag(&self) -> String {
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
