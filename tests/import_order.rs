//! Holds the order of imports, so that the modules form no cycle.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// The modules of each folder, from the top down. None may import from one before it.
const ORDERS: [(&str, &str); 3] = [
    (
        "src",
        "fuzzing cli ops server config plugins chain cache upstream trace k8s corefile dns support sys",
    ),
    ("src/ops", "doctor cluster install addresses discovery host"),
    (
        "src/upstream",
        "sim forwarder health_checks loops internal_query routing route transport server limits \
         options health metrics sources probe_name address_id error",
    ),
];

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each path in a file that starts with `crate` or `super`, as `src/a/b`.
fn imports(file: &Path) -> Vec<PathBuf> {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(crate|super)((?:::\w+)*)(?:::\{([^;]*)\})?").unwrap());
    let text = fs::read_to_string(file).unwrap();
    // In an inline test module, `super` is the file itself.
    let tests_start = text.find("mod tests {").unwrap_or(text.len());
    let mut found = Vec::new();
    for parts in PATH.captures_iter(&text) {
        let mut path = file.with_extension("");
        if path.ends_with("mod") {
            path.pop();
        }
        match &parts[1] {
            "crate" => path = "src".into(),
            _ if parts.get_match().start() > tests_start => {}
            _ => _ = path.pop(),
        }
        for name in parts[2].split("::").skip(1) {
            if name == "super" { _ = path.pop() } else { path.push(name) }
        }
        let group = parts.get(3).map_or("", |names| names.as_str());
        found.extend(group.split(',').map(|name| path.join(name.trim().replace("::", "/"))));
    }
    found
}

/// The module of `folder` that a path leads into, directly or through a `pub use` in its `mod.rs`.
fn module_of(folder: &str, path: &Path) -> Option<String> {
    let name = path.strip_prefix(folder).ok()?.iter().next()?.to_str()?.trim_end_matches(".rs");
    let exports = fs::read_to_string(format!("{folder}/mod.rs")).unwrap_or_default();
    let exporter = exports.split("pub use ").skip(1).find_map(|export| {
        let (module, names) = export.split(';').next()?.split_once("::")?;
        names
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|it| it == name)
            .then_some(module)
    });
    Some(exporter.unwrap_or(name).to_owned())
}

#[test]
fn no_module_imports_from_one_above_it() {
    let (mut faults, mut downward) = (Vec::new(), 0);
    for (folder, order) in ORDERS {
        let rank = |module: &str| order.split_whitespace().position(|name| name == module);
        for file in files_under(folder.as_ref()) {
            let module = module_of(folder, &file).unwrap();
            if ["mod", "lib", "main"].contains(&&*module) {
                continue;
            }
            let own = rank(&module).unwrap_or_else(|| panic!("{folder}/{module} is not in ORDERS"));
            for import in imports(&file) {
                match module_of(folder, &import).and_then(|module| rank(&module)) {
                    Some(other) if other < own => {
                        faults.push(format!("{} imports {}", file.display(), import.display()));
                    }
                    Some(other) if other > own => downward += 1,
                    _ => {}
                }
            }
        }
    }
    assert!(downward > 100, "only {downward} imports were recognised");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
