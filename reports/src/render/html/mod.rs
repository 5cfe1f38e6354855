//! `report.html`: one file with no script, which loads nothing.
//!
//! Each command's module only says what its page contains, in the terms of [`page`]. All markup is in the templates,
//! which escape every text. docs/reports.md describes the pages.

mod axis;
mod chart;
mod compare;
mod deploy;
mod frontier;
mod heat_map;
mod interactivity;
mod page;
mod percentiles;
mod run;
mod size;
mod summary_parts;
mod sweep;
mod time_marks;
mod timelines;

pub use compare::compare;
pub use run::run;
pub use size::size;
pub use sweep::sweep;
