//! Studies run scenarios and return values. None of them imports [`render`](crate::render).
//!
//! The only files that they write are those that they read again: a sweep's cells, and snapshots.

pub mod calibrate;
pub mod compare;
mod grid;
mod relocate;
pub mod size;
pub mod snapshot;
pub mod starter;
pub mod sweep;

pub use grid::Settings;
