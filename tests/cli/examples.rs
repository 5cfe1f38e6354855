//! `examples`.
