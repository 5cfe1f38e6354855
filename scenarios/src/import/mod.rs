//! Reads other tools' descriptions of a deployment and its traffic as a scenario's settings.

mod flag_file;
mod hub;
pub mod manifest;
pub mod metrics;
mod server;
mod sglang;
mod shell;
pub mod vllm;

pub use hub::saved_repository;
pub use server::Import;
