//! What a scaling policy sees, and what it decides.

/// The serving replicas at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Requests that no replica has started on.
    pub queued: u64,
    /// The sum of the shares of their KV pools that are in use.
    pub kv_use: f64,
}

pub trait Scaling {
    /// The replicas that would bring the policy's metric to its target.
    fn replicas_for(&self, demand: Demand) -> f64;
}
