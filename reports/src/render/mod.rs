//! Turns values into text and files. Nothing here runs a scenario.

mod answer;
pub mod calibration_file;
mod configs;
pub mod csv;
mod deploy;
mod findings;
pub mod folder;
mod histogram_log;
mod html;
pub mod markdown;

pub mod terminal;
mod timeline;

pub use answer::{ComparisonReport, DeploySteps, SizingReport};
