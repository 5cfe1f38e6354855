//! `servesim snapshot`.
