//! Summaries, comparisons and diagnoses, for a terminal, a program or a browser.

pub mod calibrate;
pub mod compare;
pub mod folder;
pub mod html;
pub mod inspect;
pub mod logs;
pub mod plan;
pub mod size;
pub mod snapshot;
pub mod summary;
pub mod sweep;
pub mod terminal;
pub mod text;
pub mod timeline;
pub mod vllm;

pub use summary::Summary;
