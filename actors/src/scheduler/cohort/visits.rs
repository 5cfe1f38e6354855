//! When each member of the cohort next takes or retires a block, in a pool with several groups.
//!
//! In such a pool the order matters: a block that one sequence retires saves a later sequence from an eviction.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use servesim_sim::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    /// The step of the cohort whose pass makes the visit.
    pub step: u64,
    pub place: u64,
    pub member: Key,
}

#[derive(Default)]
pub struct Visits(BinaryHeap<Reverse<Visit>>);

impl Visits {
    #[inline]
    pub fn next(&self) -> Option<Visit> {
        self.0.peek().map(|Reverse(visit)| *visit)
    }

    pub fn count_in(&self, step: u64) -> usize {
        self.0.iter().filter(|Reverse(visit)| visit.step == step).count()
    }

    #[inline]
    pub fn add(&mut self, visit: Visit) {
        self.0.push(Reverse(visit));
    }

    /// The next visit has been made. Its member is due again in `step`, if at all.
    #[inline]
    pub fn postpone(&mut self, step: Option<u64>) {
        match step {
            Some(step) => self.0.peek_mut().expect("a visit was made").0.step = step,
            None => drop(self.0.pop()),
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(Key) -> bool) {
        self.0.retain(|Reverse(visit)| keeps(visit.member));
    }
}
