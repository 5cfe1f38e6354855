//! `servesim size`.
