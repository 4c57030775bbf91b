//! The checks behind `unloop doctor`.
