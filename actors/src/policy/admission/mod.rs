//! Whether the gateway takes a request at all. A request must pass every policy in force.

mod queue_cap;
mod shedding;
mod token_bucket;

pub use queue_cap::QueueCap;
use servesim_sim::SimTime;
pub use shedding::Shedding;
pub use token_bucket::{Charge, TokenBucket};

use super::RequestView;

pub trait Admission {
    /// `queued` counts the requests that were taken and that no replica has started on.
    fn admits(&mut self, now: SimTime, request: &RequestView, queued: u64) -> bool;
}
