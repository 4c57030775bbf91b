//! YAML files, read as loosely as Go programs read them.

use std::path::Path;

use anyhow::anyhow;
use serde_json::Value;

use super::Root;

/// The documents in a file: none if it is missing or empty.
pub fn documents(root: &Root, path: &Path) -> anyhow::Result<Vec<Value>> {
    let Some(text) = root.read_text(path)? else { return Ok(Vec::new()) };
    parse(&text, path)
}

/// The documents in `text`, which came from `path`.
pub fn parse(text: &str, path: &Path) -> anyhow::Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // A snippet would quote the neighbouring lines, and those may hold a cluster's token.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| anyhow!("{} is not valid YAML: {error}", path.display()))
}

/// A file's first document, or null.
pub(super) fn document(root: &Root, path: &Path) -> anyhow::Result<Value> {
    Ok(documents(root, path)?.into_iter().next().unwrap_or_default())
}

/// A scalar, or the items of a list, as text.
pub fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        other => vec![other.to_string()],
    }
}
