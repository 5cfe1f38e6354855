//! Where a request's time goes. Every nanosecond from its arrival to its end belongs to exactly one stage.

use std::ops::{AddAssign, Index, IndexMut};

use servesim_sim::{SimTime, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Waiting for any replica to be up.
    Gateway,
    /// Tokenising, and the hop to the scheduler.
    FrontEnd,
    /// Waiting for the step under way to end, with nothing else in the way.
    Step,
    /// In a queue whose head lacks a `max_num_seqs` slot.
    Slot,
    /// In a queue whose head lacks token budget.
    Budget,
    /// In a queue whose head lacks KV blocks.
    Blocks,
    /// KV on its way from the host or from a prefill replica.
    Transfer,
    Prefill,
    Decode,
    /// From a preemption to the next token: waiting, then recomputing.
    Preemption,
    /// The pause after a replica's failure.
    Retry,
}

impl Stage {
    pub const ALL: [Self; 11] = {
        use Stage::*;
        [Gateway, FrontEnd, Step, Slot, Budget, Blocks, Transfer, Prefill, Decode, Preemption, Retry]
    };
    /// The reasons for which a scheduling pass leaves requests waiting.
    pub const SHORTAGES: [Self; 3] = [Self::Slot, Self::Budget, Self::Blocks];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StageTimes<T = Span>(pub [T; Stage::ALL.len()]);

impl StageTimes {
    /// The time spent in any queue.
    pub fn queued(&self) -> Span {
        self[Stage::Gateway] + self[Stage::Step] + self[Stage::Slot] + self[Stage::Budget] + self[Stage::Blocks]
    }
}

impl<T> Index<Stage> for StageTimes<T> {
    type Output = T;
    #[inline]
    fn index(&self, stage: Stage) -> &T {
        &self.0[stage as usize]
    }
}

impl<T> IndexMut<Stage> for StageTimes<T> {
    #[inline]
    fn index_mut(&mut self, stage: Stage) -> &mut T {
        &mut self.0[stage as usize]
    }
}

/// Totals over many requests, in nanoseconds, which can pass 64 bits.
impl AddAssign<&StageTimes> for StageTimes<u128> {
    #[inline]
    fn add_assign(&mut self, times: &StageTimes) {
        self.0.iter_mut().zip(times.0).for_each(|(total, time)| *total += u128::from(time.0));
    }
}

/// One request's stages so far.
#[derive(Clone, Debug)]
pub struct StageClock {
    stage: Stage,
    since: SimTime,
    pub spent: StageTimes,
}

impl StageClock {
    pub fn new(arrival: SimTime) -> Self {
        Self { stage: Stage::Gateway, since: arrival, spent: Default::default() }
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        self.stage
    }

    #[inline]
    pub fn enter(&mut self, stage: Stage, now: SimTime) {
        self.update(now);
        self.stage = stage;
    }

    #[inline]
    pub fn update(&mut self, now: SimTime) {
        self.spent[self.stage] += now - self.since;
        self.since = now;
    }

    /// Moves `time` from the `Step` stage to the stage of a shortage.
    #[inline]
    pub fn blame(&mut self, shortage: Stage, time: Span) {
        self.spent[Stage::Step].0 -= time.0;
        self.spent[shortage] += time;
    }
}
