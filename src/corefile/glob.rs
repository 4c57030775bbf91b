//! The wildcards of `import`.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', ']'])
}

/// CoreDNS takes one `*`, one `?` and no character class.
pub(super) fn is_allowed(pattern: &str) -> bool {
    let has_class = pattern.contains('[') && pattern.contains(']');
    pattern.matches('*').count() <= 1 && pattern.matches('?').count() <= 1 && !has_class
}

/// The paths that match, in sorted order. A directory that cannot be listed has no matches.
pub(super) fn expand(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![base.to_owned()];
    for component in Path::new(pattern) {
        match component.to_str().filter(|text| text.contains(['*', '?'])) {
            Some(wild) => paths = paths.iter().flat_map(|dir| entries(dir, wild)).collect(),
            None => paths.iter_mut().for_each(|path| path.push(component)),
        }
    }
    paths.retain(|path| path.symlink_metadata().is_ok());
    paths.sort();
    paths
}

fn entries(dir: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> {
    let listing = fs::read_dir(Path::new(".").join(dir)).into_iter().flatten().flatten();
    let names = listing.map(|entry| entry.file_name());
    names.filter(|name| matches(pattern, &name.to_string_lossy())).map(|name| dir.join(name))
}

pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let fits = |(wanted, found): (char, char)| wanted == '?' || wanted == found;
    let (head, tail) = pattern.split_once('*').unwrap_or((pattern, ""));
    let (needed, length) = (head.chars().count() + tail.chars().count(), name.chars().count());
    (length == needed || (length > needed && pattern.contains('*')))
        && head.chars().zip(name.chars()).all(fits)
        && tail.chars().rev().zip(name.chars().rev()).all(fits)
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcards_match_whole_names() {
        assert!(matches("*.server", ".hidden.server"));
        assert!(matches("a?*z", "aéz"));
        assert!(!matches("a?*z", "az"));
        assert!(!matches("*.server", "a.server~"));
        assert!(!matches("a?", "abc"));
    }
}
