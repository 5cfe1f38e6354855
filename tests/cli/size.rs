//! `size`.
