//! Scenario files, trace readers, workload generators, and the wiring that runs them.
//!
//! A file is read into a [`Document`], where settings can be changed; resolved into a [`Scenario`], which is checked
//! and complete; and simulated by the [`Runners`] into a [`Run`].

pub mod calibration_file;
mod document;
mod host;
pub mod import;
pub mod inspect;
mod outlook;
mod resolve;
mod runners;
mod simulation;
pub mod trace;
pub mod traffic;

pub use document::{Axis, Document};
pub use host::{Host, Progress};
pub use outlook::{Outlook, Overload, Question, Settling};
pub use resolve::{Outage, Pool, Scenario, Target, Workload};
pub use runners::Runners;
pub use servesim_spec as spec;
pub use simulation::{Allowance, Hopeless, Output, Run, Sensitivity};

/// A digest of this crate's sources, by which a sweep tells builds apart.
pub const SOURCES: &str = env!("SERVESIM_SOURCES");
