//! DNS itself: messages as bytes, on streams and as zone-file text, and one-off lookups.

pub mod framed;
mod hickory_names;
pub mod lookup;
pub mod record_text;
pub mod resolve;
pub mod wire;
pub mod zone_text;
mod zones;

pub use hickory_names::{from_hickory, to_hickory};
pub use zones::Zones;
