//! Summaries, comparisons and diagnoses, for a terminal, a program or a browser.

pub mod inspect;
pub mod plan;
pub mod text;
