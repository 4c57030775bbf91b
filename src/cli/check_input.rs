//! What `unloop check` is given: a Corefile, a file of directives, or ConfigMaps.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::output::print_stderr;
use super::serve::{self, DNS_PORT};
use crate::corefile::{self, Corefile, Diagnostic, MountedFile, Source, Volume};
use crate::k8s::OVERRIDE_KEY;
use crate::ops::host::yaml;
use crate::server::{self, Origin};
use crate::support::{text, watch};
use crate::upstream::sources::override_file::Override;

/// Where CoreDNS's pods mount their own ConfigMap, and `coredns-custom`.
const OWN_DIR: &str = "/etc/coredns";
const CUSTOM_DIR: &str = "/etc/coredns/custom";
const COREFILE_KEY: &str = "Corefile";

#[derive(Default)]
pub(super) struct Input {
    pub name: String,
    /// The Corefiles that are left to load.
    pub origins: Vec<Origin>,
    pub warnings: Vec<Diagnostic>,
    pub errors: Vec<Diagnostic>,
}

/// The keys of a ConfigMap, each with its text.
struct ConfigMap<'a> {
    name: &'a str,
    keys: Vec<(&'a str, &'a str)>,
}

impl Input {
    pub fn read(file: Option<PathBuf>) -> anyhow::Result<Self> {
        // Reading a pipe unasked would hang under ssh, and take a script's input.
        if file.is_none()
            && Path::new("/dev/stdin").metadata().is_ok_and(|it| it.file_type().is_fifo())
        {
            print_stderr("note: to check what is on standard input, run `unloop check -`");
        }
        let path = match file.or_else(serve::usual_corefile) {
            Some(path) if path == Path::new("-") => "stdin".into(),
            Some(path) => path,
            None => return Ok(Self::of(server::builtin(&[], &[], &[])?)),
        };
        let piped = serve::read_pipe(&path)?;
        if piped.as_ref().is_some_and(Vec::is_empty) {
            anyhow::bail!("{} is empty: did the command before it fail?", path.display());
        }
        let bytes = piped.or_else(|| watch::read(&path, corefile::MAX_SIZE).ok());
        // Loading it says why it cannot be read.
        let Some(bytes) = bytes else {
            return Ok(Self::of(Origin::File { path, default_port: DNS_PORT }));
        };
        let mut input = Self { name: path.display().to_string(), ..Self::default() };
        let text = text::decode(&bytes);
        if is_manifest(&text) {
            match yaml::parse(&text, &path) {
                Ok(documents) => input.add_manifests(&documents),
                Err(error) => input.errors.push(Diagnostic::unplaced(error.to_string())),
            }
        } else if path.extension().is_some_and(|it| it == "override") {
            input.add(input.name.clone(), Corefile::parse_fragment(&path, &bytes, DNS_PORT));
        } else {
            input.add(input.name.clone(), Corefile::parse(&path, &bytes, DNS_PORT));
        }
        Ok(input)
    }

    fn of(origin: Origin) -> Self {
        Self { name: origin.name(), origins: vec![origin], ..Self::default() }
    }

    fn add(&mut self, name: String, parsed: Result<Corefile, Diagnostic>) {
        match parsed {
            Ok(corefile) => self.origins.push(Origin::Fixed { name, corefile }),
            Err(error) => self.errors.push(error),
        }
    }

    fn add_manifests(&mut self, documents: &[Value]) {
        let objects = documents.iter().flat_map(|document| match document["items"].as_array() {
            Some(items) => items.as_slice(),
            None => std::slice::from_ref(document),
        });
        let maps: Vec<_> = objects.filter_map(ConfigMap::new).collect();
        let custom: Vec<_> = maps.iter().filter(|map| map.is_custom()).collect();
        let mut imported = Vec::new();
        let mut add_corefile =
            |input: &mut Self, corefile: MountedFile, own: Option<&ConfigMap<'_>>| {
                let mut volume = Volume::default();
                let files = custom.iter().flat_map(|map| map.files(CUSTOM_DIR));
                files
                    .chain(own.into_iter().flat_map(|map| map.files(OWN_DIR)))
                    .for_each(|it| volume.add(it));
                input.add(
                    corefile.source.name.clone(),
                    Corefile::parse_mounted(&corefile, &volume, DNS_PORT),
                );
                let used = volume.files().iter().filter(|file| file.is_imported());
                imported.extend(used.map(|file| file.source.name.clone()));
            };
        let mut is_checked = false;
        for map in &maps {
            if let Some(corefile) = map.files(OWN_DIR).find(|it| it.path.ends_with(COREFILE_KEY)) {
                add_corefile(self, corefile, Some(map));
                is_checked = true;
            }
        }
        if !is_checked && !custom.is_empty() {
            add_corefile(self, importer_of(&custom), None);
            is_checked = true;
        }
        // A parse that fails has not come to every import.
        if self.errors.is_empty() {
            self.warn_of_unused_keys(&maps, &custom, &imported);
        }
        for file in maps
            .iter()
            .flat_map(|map| map.files(OWN_DIR))
            .filter(|it| it.path.ends_with(OVERRIDE_KEY))
        {
            let Source { name, text } = file.source;
            match Override::parse_with_warnings(name.as_ref(), text.as_bytes()) {
                Ok((_, found)) => self.warnings.extend(found.into_iter().map(Diagnostic::unplaced)),
                Err(error) => self.errors.push(error),
            }
            is_checked = true;
        }
        if !is_checked {
            let message = format!("{} has no ConfigMap with anything to check", self.name);
            let help = format!(
                "the keys are {COREFILE_KEY}, NAME.override, NAME.server and {OVERRIDE_KEY}"
            );
            self.errors.push(Diagnostic::unplaced(message).help(help));
        }
    }

    /// A key that nothing imports may still be named, as a hosts or zone file is.
    fn warn_of_unused_keys(
        &mut self,
        maps: &[ConfigMap<'_>],
        custom: &[&ConfigMap<'_>],
        imported: &[String],
    ) {
        let is_named = |key: &str| {
            maps.iter().flat_map(|map| &map.keys).any(|it| it.0 != key && it.1.contains(key))
        };
        for map in custom {
            for &(key, _) in &map.keys {
                let name = map.label(key);
                if key != OVERRIDE_KEY && !imported.contains(&name) && !is_named(key) {
                    let warning =
                        Diagnostic::unplaced(format!("{name} has no effect: nothing imports it"));
                    self.warnings.push(warning.help(format!("directives are imported from {CUSTOM_DIR}/*.override, and blocks from *.server")));
                }
            }
        }
    }
}

impl<'a> ConfigMap<'a> {
    /// The items of a `ConfigMapList` have no kind.
    fn new(object: &'a Value) -> Option<Self> {
        let data = object["data"]
            .as_object()
            .filter(|_| object["kind"].as_str().is_none_or(|it| it == "ConfigMap"));
        let keys = data
            .into_iter()
            .flatten()
            .map(|(key, text)| (key.as_str(), text.as_str().unwrap_or_default()));
        let map = Self {
            name: object["metadata"]["name"].as_str().unwrap_or("without a name"),
            keys: keys.collect(),
        };
        (data.is_some() || object["kind"] == "ConfigMap").then_some(map)
    }

    fn is_custom(&self) -> bool {
        let has_corefile = self.keys.iter().any(|(key, _)| *key == COREFILE_KEY);
        !has_corefile
            && (self.name == "coredns-custom" || self.has(".override") || self.has(".server"))
    }

    fn has(&self, suffix: &str) -> bool {
        self.keys.iter().any(|(key, _)| key.ends_with(suffix))
    }

    fn label(&self, key: &str) -> String {
        format!("ConfigMap {}, {key}", self.name)
    }

    fn files(&self, dir: &'static str) -> impl Iterator<Item = MountedFile> {
        self.keys.iter().map(move |(key, text)| {
            let text = text::decode(text.as_bytes()).into_owned();
            MountedFile::new(Path::new(dir).join(key), Source { name: self.label(key), text })
        })
    }
}

/// A Corefile that imports the keys as those of k3s and AKS do.
fn importer_of(custom: &[&ConfigMap<'_>]) -> MountedFile {
    let import = |suffix| match custom.iter().any(|map| map.has(suffix)) {
        true => format!("import custom/*{suffix}\n"),
        false => String::new(),
    };
    let text = format!(".:53 {{\n{}}}\n{}", import(".override"), import(".server"));
    let source = Source { name: "the cluster's Corefile".into(), text };
    MountedFile::new(Path::new(OWN_DIR).join(COREFILE_KEY), source)
}

/// No Corefile has a line that starts as these do, in YAML or JSON.
fn is_manifest(text: &str) -> bool {
    let is_json =
        text.trim_start().strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('"'));
    let is_field =
        |line: &str| ["apiVersion: ", "kind: "].iter().any(|it| line.trim_start().starts_with(it));
    is_json || text.lines().any(is_field)
}
