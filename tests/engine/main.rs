//! The simulation, through the library: against vLLM's recordings, a plain model, invariants and hand-worked cases.

mod invariants;
mod policies;
mod random;
mod reference;
mod support;
mod traffic;
mod vllm;
