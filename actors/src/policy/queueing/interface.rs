//! What a queueing policy sees, and what it decides.

use crate::protocol::RequestView;

/// A request's history at one replica. Both counts start at 1.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// Its number among the replica's arrivals.
    pub arrival: u64,
    /// If it waits because it was preempted, that preemption's number.
    pub preemption: Option<u64>,
}

/// Compared in order; the smallest is admitted first.
pub type Place = (i64, i64);

pub trait Queueing: Sync {
    fn place(&self, request: &RequestView, standing: Standing) -> Place;

    /// Picks the request to preempt. `running` has the running requests' places, in order of admission.
    fn victim(&self, running: &mut dyn ExactSizeIterator<Item = Place>) -> usize {
        running.len() - 1
    }
}
