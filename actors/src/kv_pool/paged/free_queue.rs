//! The unreferenced cached runs, in the order in which they will be evicted.

use std::collections::BTreeMap;

use super::runs::{NONE, RunId, Runs};
use crate::policy::eviction::Eviction;

/// A list threaded through the runs, ordered by the policy's rank and then by when each was freed.
pub struct FreeQueue {
    policy: &'static dyn Eviction,
    front: RunId,
    back: RunId,
    /// The last run of each rank. None if all runs rank alike, as under LRU, which then needs no search.
    last_of_rank: Option<BTreeMap<u64, RunId>>,
}

impl FreeQueue {
    pub fn new(policy: &'static dyn Eviction) -> Self {
        Self { policy, front: NONE, back: NONE, last_of_rank: policy.ranks().then(BTreeMap::new) }
    }

    /// Whether the order depends on how the runs were used.
    #[inline]
    pub fn ranks(&self) -> bool {
        self.last_of_rank.is_some()
    }

    pub fn front(&self) -> RunId {
        self.front
    }

    #[inline]
    pub fn push(&mut self, runs: &mut Runs, id: RunId) {
        let ahead = self.last_of_rank.as_mut().map_or(self.back, |last_of_rank| {
            let rank = self.policy.rank(runs.usage(id));
            let ahead = last_of_rank.range(..=rank).next_back().map_or(NONE, |(_, last)| *last);
            last_of_rank.insert(rank, id);
            ahead
        });
        self.insert(runs, id, ahead);
    }

    /// Queues the upper half of a run that was just split. Later blocks were freed first, so it goes first.
    pub fn push_ahead_of(&mut self, runs: &mut Runs, upper: RunId, lower: RunId) {
        self.insert(runs, upper, runs[lower].ahead);
    }

    #[inline]
    pub fn remove(&mut self, runs: &mut Runs, id: RunId) {
        let (ahead, behind) = (runs[id].ahead, runs[id].behind);
        self.join(runs, ahead, behind);
        if let Some(last_of_rank) = &mut self.last_of_rank {
            let rank = self.policy.rank(runs.usage(id));
            if last_of_rank[&rank] != id {
                return;
            }
            if ahead != NONE && self.policy.rank(runs.usage(ahead)) == rank {
                last_of_rank.insert(rank, ahead);
            } else {
                last_of_rank.remove(&rank);
            }
        }
    }

    #[inline]
    fn insert(&mut self, runs: &mut Runs, id: RunId, ahead: RunId) {
        let behind = if ahead == NONE { self.front } else { runs[ahead].behind };
        self.join(runs, ahead, id);
        self.join(runs, id, behind);
    }

    #[inline]
    fn join(&mut self, runs: &mut Runs, ahead: RunId, behind: RunId) {
        *(if ahead == NONE { &mut self.front } else { &mut runs[ahead].behind }) = behind;
        *(if behind == NONE { &mut self.back } else { &mut runs[behind].ahead }) = ahead;
    }
}
