//! What several directives share.
