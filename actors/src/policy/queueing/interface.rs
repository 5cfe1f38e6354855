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

/// The running request that is preempted when blocks run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    LatestAdmitted,
    /// The one with the largest [`Place`].
    LeastUrgent,
}

pub trait Queueing: Sync {
    fn place(&self, request: &RequestView, standing: Standing) -> Place;

    fn victim(&self) -> Victim {
        Victim::LatestAdmitted
    }
}
