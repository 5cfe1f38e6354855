//! The unreferenced cached runs, in the order in which they will be evicted.

use std::collections::BTreeMap;

use super::runs::{NONE, RunId, Runs};
use crate::policy::eviction::Eviction;

/// A list threaded through the runs, ordered by the policy's rank and then by when each was freed.
pub struct FreeQueue {
    front: RunId,
    back: RunId,
    /// None if all runs rank alike, as under LRU, which then needs no search.
    ranks: Option<Ranks>,
}

impl FreeQueue {
    pub fn new(policy: &'static dyn Eviction) -> Self {
        Self { front: NONE, back: NONE, ranks: policy.ranks().then(|| Ranks { policy, last: BTreeMap::new() }) }
    }

    /// Whether the order depends on how the runs were used.
    #[inline]
    pub fn ranks(&self) -> bool {
        self.ranks.is_some()
    }

    pub fn front(&self) -> RunId {
        self.front
    }

    #[inline]
    pub fn push(&mut self, runs: &mut Runs, id: RunId) {
        match &mut self.ranks {
            Some(ranks) => {
                let ahead = ranks.add(runs, id);
                self.insert(runs, id, ahead);
            }
            None => {
                self.join(runs, self.back, id);
                self.join(runs, id, NONE);
            }
        }
    }

    /// Queues the upper half of a run that was just split. Later blocks were freed first, so it goes first.
    pub fn push_ahead_of(&mut self, runs: &mut Runs, upper: RunId, lower: RunId) {
        self.insert(runs, upper, runs[lower].ahead);
    }

    #[inline]
    pub fn remove(&mut self, runs: &mut Runs, id: RunId) {
        let (ahead, behind) = (runs[id].ahead, runs[id].behind);
        self.join(runs, ahead, behind);
        if let Some(ranks) = &mut self.ranks {
            ranks.remove(runs, id, ahead);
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

/// Where each rank ends in the queue.
struct Ranks {
    policy: &'static dyn Eviction,
    last: BTreeMap<u64, RunId>,
}

impl Ranks {
    /// Makes a run the last of its rank, and returns the run ahead of it.
    #[inline(never)]
    fn add(&mut self, runs: &Runs, id: RunId) -> RunId {
        let rank = self.policy.rank(runs.usage(id));
        let ahead = self.last.range(..=rank).next_back().map_or(NONE, |(_, last)| *last);
        self.last.insert(rank, id);
        ahead
    }

    #[inline(never)]
    fn remove(&mut self, runs: &Runs, id: RunId, ahead: RunId) {
        let rank = self.policy.rank(runs.usage(id));
        if self.last[&rank] != id {
            return;
        }
        if ahead != NONE && self.policy.rank(runs.usage(ahead)) == rank {
            self.last.insert(rank, ahead);
        } else {
            self.last.remove(&rank);
        }
    }
}
