//! What an admission policy sees, and what it decides.

use servesim_sim::SimTime;

use crate::protocol::RequestView;

pub trait Admission {
    /// `queued` counts the admitted requests that no replica has started.
    fn admits(&mut self, now: SimTime, request: &RequestView, queued: u64) -> bool;
}
