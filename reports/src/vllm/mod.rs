//! `vllm serve` command lines, as vLLM 0.33 reads them.

mod launch;

pub use launch::{Launch, quoted};
