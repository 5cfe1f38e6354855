//! Scenario files, trace readers, workload generators, and the wiring that runs them.

pub mod inspect;
pub mod trace;
