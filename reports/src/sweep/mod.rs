//! `servesim sweep`.
