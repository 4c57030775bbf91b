//! Loading the program, and keeping a map equal to a table of ours.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result};
use aya::maps::{self, Map, MapData, MapError};
use aya::programs::SchedClassifier;
use aya::{Ebpf, EbpfLoader, Pod};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::sys;

const NAME: &str = "unloop_cache";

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
    pub fn attach(&mut self, interface: u32) -> Result<Attachment> {
        let link = sys::attach_at_ingress(self.classifier()?.fd()?.as_fd(), interface)?;
        let ((sender, holder), links) = (UnixDatagram::pair()?, [link.as_fd()]);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&links));
        sendmsg(sender, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::empty())?;
        Ok(Attachment { _holder: holder })
    }
}

/// The program is on an interface until this is dropped, or the process ends.
///
/// Closing a link takes the kernel about 10 ms. After a crash on a node with a hundred pods, the
/// DNS sockets could wait a second for their turn to close, and swallow queries meanwhile. So the
/// link lies unread in a socket, as such descriptors are closed after all of the process's own.
pub struct Attachment {
    _holder: UnixDatagram,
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
