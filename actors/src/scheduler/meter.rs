//! Exact integrals over time of one rank's blocks and sequences.

use std::ops::AddAssign;

use servesim_sim::{SimTime, Span};

use crate::protocol::{Gauges, Stage};

#[derive(Debug, Default)]
pub struct Meter {
    at: SimTime,
    pub gauges: Gauges,
    /// The time for which each of [`Stage::SHORTAGES`] has blocked the queue.
    pub shortages: [Span; 3],
    pub peak_blocks: u32,
    pub steps: u64,
    pub effort: Effort,
}

/// The simulator's own work, which the shortcuts save. No result depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effort {
    /// The batches that were delivered one by one, outside a stretch.
    pub deliveries: u64,
    /// The sequences that were scheduled one by one, outside the cohort.
    pub visits: u64,
}

impl AddAssign for Effort {
    fn add_assign(&mut self, other: Self) {
        self.deliveries += other.deliveries;
        self.visits += other.visits;
    }
}

impl Meter {
    /// The time up to which the integrals are complete.
    #[inline]
    pub(super) fn at(&self) -> SimTime {
        self.at
    }

    /// Accounts for the time since the last call, through which the counts were as given.
    #[inline]
    pub fn advance(&mut self, to: SimTime, used_blocks: u32, running: u32, waiting: u32, shortage: Option<Stage>) {
        if to == self.at {
            return;
        }
        let time = to - std::mem::replace(&mut self.at, to);
        let over_time = |count: u32| u128::from(count) * u128::from(time.0);
        self.gauges.used_blocks += over_time(used_blocks);
        self.gauges.running += over_time(running);
        self.gauges.waiting += over_time(waiting);
        self.peak_blocks = self.peak_blocks.max(used_blocks);
        if let Some(shortage) = shortage {
            self.shortages[shortage as usize - Stage::SHORTAGES[0] as usize] += time;
        }
    }
}
