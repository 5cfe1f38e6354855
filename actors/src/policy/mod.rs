//! Policies choose, and the actors act. Each policy is one file behind the trait of its folder.
//!
//! A policy sees only what a real server knows: a request's declared limit, never its eventual length.

pub mod admission;
pub mod eviction;
pub mod queueing;
pub mod routing;
pub mod scaling;

/// A request, as a server sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestView {
    /// The workload's position in the scenario.
    pub workload: u8,
    pub prompt_tokens: u32,
    /// The most output tokens that the client will take.
    pub max_tokens: u32,
    /// Smaller is more urgent, as in vLLM.
    pub priority: i32,
    /// Equal for the turns of one conversation.
    pub session: Option<u64>,
}
