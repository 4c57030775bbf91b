//! What several directives share.

mod fallthrough;
mod zones;

pub use fallthrough::Fallthrough;
pub use zones::Zones;
