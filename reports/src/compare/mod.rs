//! `servesim compare`.
