//! A member's *course* is all the steps that it will take in its cohort, computed when it joins.
//!
//! The steps are numbered from 1. Step 0 is the batch through which it joins.

use std::ops::Range;

use crate::engine::Engine;
use crate::kv_pool::Lease;
use crate::scheduler::sequence::Sequence;

/// With drafts, a member leaves after this many steps, and joins again.
pub const LONGEST_WITH_DRAFTS: u32 = 64;

#[derive(Default)]
pub struct Course {
    pub steps: u32,
    /// The member's computed tokens once step 0 is delivered, and the drafts that step 0 rejects.
    first: u32,
    first_rejected: u32,
    pub drafts: u32,
    /// Whether a step is planned and timed before the one before it is delivered.
    is_ahead: bool,
    /// The drafts that are accepted by the end of each step, from step 0. None without drafts.
    accepted: Option<Box<[u32; LONGEST_WITH_DRAFTS as usize + 1]>>,
    /// The room of the member's lease when it joined, in tokens.
    pub room: u32,
    /// In SGLang, the size of a page. SGLang's passes allocate and retire pages by what has been delivered.
    page: Option<u32>,
}

impl Course {
    /// Computes the course of a sequence whose latest batch has just been counted, and will reject `rejected` drafts.
    #[inline]
    pub fn lay_out(&mut self, sequence: &Sequence, rejected: u32, engine: &Engine, seed: u64) {
        (self.first, self.first_rejected) = (sequence.num_computed - sequence.num_to_reject, rejected);
        (self.is_ahead, self.room, self.page) = match engine.sglang {
            None => (engine.async_scheduling, sequence.lease.room(), None),
            Some(_) => (false, sequence.lease.hold().allocated, Some(engine.kv.block_size)),
        };
        self.drafts = engine.drafts();
        let Some(speculation) = &engine.speculation else {
            return self.steps = sequence.job.stop.saturating_sub(self.first + 1);
        };
        let totals = self.accepted.get_or_insert_with(|| Box::new([0; _]));
        let (mut processed, mut end) =
            (self.first, self.first + 1 + self.drafts + if self.is_ahead { rejected } else { 0 });
        self.steps = 0;
        for accepted in speculation.acceptances(seed, &sequence.job).take(LONGEST_WITH_DRAFTS as usize) {
            // Near `max_model_len`, a step has fewer drafts.
            if processed + 1 >= sequence.job.stop || end >= engine.kv.max_model_len {
                break;
            }
            totals[self.steps as usize + 1] = totals[self.steps as usize] + accepted;
            self.steps += 1;
            processed += 1 + accepted;
            end = processed + 1 + self.drafts + if self.is_ahead { self.drafts - accepted } else { 0 };
        }
    }

    /// The drafts that are accepted by the end of a step.
    #[inline]
    pub fn accepted_by(&self, step: u32) -> u32 {
        self.accepted.as_ref().map_or(0, |totals| totals[step as usize])
    }

    #[inline]
    pub fn accepted_in(&self, step: u32) -> u32 {
        self.accepted_by(step) - self.accepted_by(step - 1)
    }

    /// The member's processed tokens once `step` is delivered.
    #[inline]
    pub fn processed(&self, step: u32) -> u32 {
        self.first + step + self.accepted_by(step)
    }

    /// The tokens that a step computes. A step that is planned ahead assumes that the previous step's drafts are all
    /// accepted.
    #[inline]
    pub fn chunk(&self, step: u32) -> Range<u32> {
        let start = match step {
            _ if !self.is_ahead => self.processed(step - 1),
            1 => self.first + self.first_rejected,
            _ => self.processed(step - 2) + 1 + self.drafts,
        };
        start..start + 1 + self.drafts
    }

    /// The tokens for which SGLang gives a member pages, with drafts, once `steps` steps are delivered, including step
    /// 0.
    #[inline]
    pub fn room_after(&self, steps: u32) -> u32 {
        let before = || self.first - (1 + self.drafts - self.first_rejected);
        let processed = steps.checked_sub(1).map_or_else(before, |step| self.processed(step));
        self.room.max((processed + 2 * (1 + self.drafts)).next_multiple_of(self.page.unwrap_or(1)))
    }

    /// The first step from `step` on whose pass may take or retire a block of the lease.
    #[inline]
    pub fn next_change(&self, mut step: u32, lease: &Lease) -> Option<u32> {
        while step <= self.steps {
            let delivered = step.checked_sub(1 + u32::from(self.is_ahead));
            let processed = delivered.map_or(self.first - 1, |delivered| self.processed(delivered));
            let to_change = match self.page {
                None => {
                    lease.room().saturating_sub(self.chunk(step).end - 1).min(lease.expiry().saturating_sub(processed))
                }
                Some(_) => lease.hold().expiry.saturating_sub(processed),
            };
            match to_change {
                0 => return Some(step),
                tokens if self.drafts == 0 => step = step.saturating_add(tokens),
                tokens => step = step.saturating_add(tokens.div_ceil(1 + self.drafts)),
            }
        }
        None
    }
}
