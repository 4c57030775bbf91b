//! Loading the program, and keeping a map equal to a table of ours.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::{Context, Result};
use aya::maps::{self, Map, MapData, MapError};
use aya::programs::tc::{SchedClassifierLinkId, TcAttachOptions};
use aya::programs::{LinkOrder, SchedClassifier, TcAttachType};
use aya::{Ebpf, EbpfLoader, Pod};

const NAME: &str = "unloop_cache";

/// The program stays attached for only as long as this process holds it.
pub struct Program(Ebpf);

impl Program {
    pub fn load() -> Result<Self> {
        let object = aya::include_bytes_aligned!("program.o");
        let mut program = Self(EbpfLoader::new().btf(None).load(object)?);
        program.classifier()?.load()?;
        Ok(program)
    }

    fn classifier(&mut self) -> Result<&mut SchedClassifier> {
        Ok(self.0.program_mut(NAME).context("the object has no program")?.try_into()?)
    }

    /// The map's key and value must have the sizes of `T`'s.
    pub fn take_map<T: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<T> {
        Ok(self.0.take_map(name).with_context(|| format!("there is no map {name}"))?.try_into()?)
    }

    /// It goes before other programs, as a CNI's may take every packet for itself.
    pub fn attach(&mut self, interface: &str) -> Result<SchedClassifierLinkId> {
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        Ok(self.classifier()?.attach_with_options(interface, TcAttachType::Ingress, first)?)
    }

    pub fn detach(&mut self, link: SchedClassifierLinkId) -> Result<()> {
        Ok(self.classifier()?.detach(link)?)
    }
}

/// A hash map of the program's, and a copy of what it holds.
pub struct Table<K, V> {
    map: maps::HashMap<MapData, K, V>,
    held: HashMap<K, V>,
}

impl<K: Pod + Eq + Hash, V: Pod + PartialEq> Table<K, V> {
    pub fn new(map: maps::HashMap<MapData, K, V>) -> Self {
        Self { map, held: HashMap::new() }
    }

    pub fn set(&mut self, wanted: HashMap<K, V>) -> Result<(), MapError> {
        for (key, _) in self.held.extract_if(|key, value| wanted.get(key) != Some(value)) {
            self.map.remove(&key)?;
        }
        for (key, value) in wanted {
            if !self.held.contains_key(&key) {
                self.map.insert(key, value, 0)?;
                self.held.insert(key, value);
            }
        }
        Ok(())
    }
}
