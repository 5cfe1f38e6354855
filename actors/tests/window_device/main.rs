//! The window device, checked against a plain model of the grid and to the hdrhistogram crate.

mod actor;
mod cases;
mod grid;
mod kernel;
mod latency;
