//! What an autoscaler may read of its pool, and the decision that it returns.

use servesim_sim::SimTime;

use crate::policy::scaling::Demand;
use crate::protocol::{Metrics, ReplicaId};

pub trait Observation {
    /// The demand at this very instant, which no real autoscaler can see.
    fn demand(&mut self) -> Demand;

    /// What a scrape of a replica that is up would find now.
    fn scrape(&mut self, replica: ReplicaId) -> Metrics;

    /// The requests that wait for any replica to be up.
    fn gateway_queue(&self) -> u64;

    /// Whether this is a prefill pool whose decode pool has no replica up or starting. Its requests may then never end,
    /// so the autoscaler must stop its timer to let the run end.
    fn is_stalled(&self) -> bool;
}

/// The result of one tick of an autoscaler's timer.
pub struct Decision {
    pub size: u32,
    /// The size that the load needs, within the bounds. None if this tick did not compute it.
    pub wanted: Option<u32>,
    /// The time of the next tick. None if nothing can change until the next request or event.
    pub next: Option<SimTime>,
}
