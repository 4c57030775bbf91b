//! What several directives share.

mod fallthrough;
pub mod http_address;
mod zones;

pub use fallthrough::Fallthrough;
pub use zones::Zones;
