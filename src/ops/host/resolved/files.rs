//! resolved.conf, and the .network files that set the same things for one link.

use std::path::{Path, PathBuf};

use super::{Feature, Level};
use crate::ops::host::unit::{assignments, drop_ins};
use crate::ops::host::{Origin, Root, Setting};

/// Highest priority first.
const DIRS: [&str; 4] =
    ["/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd"];

/// The assignments in one file and its drop-ins, in order.
pub struct Settings(Vec<(String, Setting<String>)>);

impl Settings {
    /// resolved.conf, as it would be without the drop-in `except`.
    pub fn global(root: &Root, except: &Path) -> anyhow::Result<Self> {
        let mut settings = Self::read(root, Path::new("resolved.conf"))?;
        settings.0.retain(|(_, setting)| setting.origin.file() != Some(except));
        Ok(settings)
    }

    /// Each .network file of the administrator's, or that netplan has written.
    pub fn of_links(root: &Root) -> anyhow::Result<Vec<Self>> {
        let mut all = Vec::new();
        for dir in &DIRS[..2] {
            for file in root.list_files(format!("{dir}/network"), &["network"])? {
                all.push(Self::read(root, file.strip_prefix(dir)?)?);
            }
        }
        Ok(all)
    }

    fn read(root: &Root, name: &Path) -> anyhow::Result<Self> {
        let paths = DIRS.map(|dir| format!("{dir}/{}", name.display()));
        let main = paths.iter().map(PathBuf::from).find(|file| root.exists(file));
        let mut settings = Vec::new();
        for file in main.into_iter().chain(drop_ins(root, paths.map(|path| path + ".d"))?) {
            for (key, value) in assignments(&root.read_text(&file)?.unwrap_or_default()) {
                settings.push((key, Setting::new(value, Origin::Config(file.clone()))));
            }
        }
        Ok(Self(settings))
    }

    pub fn feature(&self, feature: Feature) -> Option<&Setting<String>> {
        self.values(feature.key()).next()
    }

    /// A domain with a `~`, which decides where names go.
    pub fn routing_domain(&self) -> Option<&Setting<String>> {
        // An empty value clears the list.
        let mut in_force = self.values("Domains").take_while(|list| !list.value.is_empty());
        in_force.find(|list| list.value.contains('~'))
    }

    /// Whether it answers on 127.0.0.53, over both UDP and TCP.
    pub fn has_stub(&self) -> bool {
        let listener = self.values("DNSStubListener").next();
        listener.is_none_or(|it| it.value.is_empty() || Level::parse(&it.value) == Level::On)
    }

    /// Last first.
    fn values(&self, key: &'static str) -> impl Iterator<Item = &Setting<String>> {
        self.0.iter().rev().filter(move |(name, _)| name == key).map(|(_, setting)| setting)
    }
}
