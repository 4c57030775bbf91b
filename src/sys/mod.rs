//! System calls that no crate wraps well. The only `unsafe` code.
