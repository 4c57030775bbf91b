//! Two-byte names for the addresses of upstreams, so that each cached reply can say whose it is.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;

/// An address keeps its ID for as long as the process runs, as a reply may outlive its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressId(NonZeroU16);

#[derive(Default)]
struct Table {
    ids: HashMap<Arc<str>, AddressId>,
    addresses: Vec<Arc<str>>,
}

static TABLE: LazyLock<RwLock<Table>> = LazyLock::new(RwLock::default);

impl AddressId {
    /// `None` for a new address once 65,535 have been seen.
    pub fn of(address: &str) -> Option<Self> {
        let mut table = TABLE.write();
        if let Some(&id) = table.ids.get(address) {
            return Some(id);
        }
        let id = Self(NonZeroU16::new(u16::try_from(table.addresses.len() + 1).ok()?)?);
        let address = Arc::<str>::from(address);
        table.addresses.push(address.clone());
        table.ids.insert(address, id);
        Some(id)
    }

    /// The address as `unloop status` shows it.
    pub fn address(self) -> Arc<str> {
        TABLE.read().addresses.get(usize::from(self.0.get()) - 1).cloned().unwrap_or_default()
    }

    pub fn to_bytes(id: Option<Self>) -> [u8; 2] {
        id.map_or(0, |id| id.0.get()).to_ne_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; 2]) -> Option<Self> {
        NonZeroU16::new(u16::from_ne_bytes(bytes)).map(Self)
    }
}
