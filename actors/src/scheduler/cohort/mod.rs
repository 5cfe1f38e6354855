//! The running sequences that only decode, counted together. docs/architecture.md has a worked example.
//!
//! Each member decodes in every step of its cohort, so a step of them all is a few sums: how many they are, the context
//! that they read, and how many need a new block.

mod cohorts;
mod course;
mod drafted;
mod members;
mod reach;
mod steady;
mod visits;

pub use cohorts::Cohorts;
pub use course::Course;
pub use members::Cohort;
pub use visits::Visit;
