//! `root`: the directory that relative paths in a block start from.

use std::path::PathBuf;

use super::Setup;
use crate::corefile::{Diagnostic, Directive};

pub fn load(directive: &Directive, setup: &mut Setup<'_>) -> Result<(), Diagnostic> {
    directive.no_options()?;
    let [directory] = directive.exactly("DIRECTORY")?;
    let path = PathBuf::from(directory.as_str());
    if !path.is_dir() {
        setup
            .warn(directory.error(format!("`{}` is not a directory on this host", directory.text)));
    }
    setup.settings.root = Some(path);
    Ok(())
}
