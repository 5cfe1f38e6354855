//! `report.html`: one file with no script, which loads nothing.
//!
//! Each command's module only says what its page holds, in the terms of [`page`]. All markup is in the templates,
//! which escape every text.

mod axis;
mod chart;
mod heat_map;
mod history;
mod page;
mod run;
mod tails;

pub use run::run;
