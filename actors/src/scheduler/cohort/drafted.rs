//! A cohort's sums where its members verify drafts, and so each goes at its own pace. A member adds its whole course to
//! the sums of the steps to come.

use servesim_sim::{Reach, ReachSums};

use super::course::{Course, LONGEST_WITH_DRAFTS};
use crate::engine::Engine;

/// Enough for a course and the steps in flight.
const STEPS: usize = 2 * LONGEST_WITH_DRAFTS as usize;

/// A sum for each step, in a ring indexed by the step's number. A sum is cleared once it has been used.
#[derive(Clone)]
struct ByStep([u64; STEPS]);

impl ByStep {
    const ZERO: Self = Self([0; STEPS]);

    #[inline]
    fn at(&self, step: u64) -> u64 {
        self.0[step as usize % STEPS]
    }

    #[inline]
    fn take(&mut self, step: u64) -> u64 {
        std::mem::take(&mut self.0[step as usize % STEPS])
    }

    #[inline]
    fn add(&mut self, step: u64, sign: i64, amount: u32) {
        let sum = &mut self.0[step as usize % STEPS];
        *sum = sum.checked_add_signed(sign * i64::from(amount)).expect("a member takes out what it has added");
    }
}

pub struct Drafted {
    context: ByStep,
    /// The new blocks that each step needs. In SGLang they count under the step whose delivery makes the next decode
    /// allocate them.
    blocks: ByStep,
    follows_deliveries: bool,
    /// The last step whose blocks are drawn.
    drawn: u64,
    /// The keys that each step attends to, for each of the timing's reaches.
    keys: Vec<(Reach, ByStep)>,
    /// The drafts that each step accepts, for each band.
    accepted: Vec<ByStep>,
    /// None unless the cohort draws its blocks together.
    block_size: Option<u32>,
    /// The furthest end of a chunk that still gets its full lookahead.
    furthest: u32,
}

impl Drafted {
    pub fn new(engine: &Engine, draws_blocks: bool) -> Self {
        Self {
            context: ByStep::ZERO,
            blocks: ByStep::ZERO,
            follows_deliveries: engine.sglang.is_some(),
            drawn: 0,
            keys: engine.timing.reaches().iter().map(|reach| (*reach, ByStep::ZERO)).collect(),
            accepted: Vec::new(),
            block_size: draws_blocks.then_some(engine.kv.block_size),
            furthest: engine.kv.max_model_len.saturating_sub(engine.lookahead()),
        }
    }

    #[inline]
    pub fn context(&self, step: u64) -> u64 {
        self.context.at(step)
    }

    /// The blocks that the next step draws, once `delivered` steps are delivered.
    #[inline]
    pub fn blocks(&self, delivered: u64) -> u32 {
        (self.drawn + 1..self.draws_until(delivered) + 1).map(|step| self.blocks.at(step) as u32).sum()
    }

    /// The blocks that each future step draws, if a delivery precedes each.
    #[inline]
    pub fn blocks_ahead(&self) -> impl Iterator<Item = u32> {
        (self.drawn + 1..).map(|step| self.blocks.at(step) as u32)
    }

    /// In SGLang, the number of steps that were delivered when the last step was planned.
    #[inline]
    pub fn last_draw(&self) -> Option<u64> {
        self.follows_deliveries.then_some(self.drawn)
    }

    #[inline]
    fn draws_until(&self, delivered: u64) -> u64 {
        if self.follows_deliveries { delivered } else { self.drawn + 1 }
    }

    #[inline]
    pub fn reach_sums(&self, reach: usize, step: u64) -> ReachSums {
        ReachSums { decode_context: self.keys[reach].1.at(step), ..ReachSums::default() }
    }

    #[inline]
    pub fn plan_step(&mut self, step: u64, delivered: u64) {
        self.context.take(step);
        let until = self.draws_until(delivered);
        (std::mem::replace(&mut self.drawn, until) + 1..until + 1).for_each(|step| _ = self.blocks.take(step));
        self.keys.iter_mut().for_each(|(_, keys)| _ = keys.take(step));
    }

    /// Adds the drafts that a step accepts to each band's tokens.
    #[inline]
    pub fn deliver_step(&mut self, step: u64, output_tokens: &mut [u64]) {
        self.accepted.iter_mut().zip(output_tokens).for_each(|(accepted, tokens)| *tokens += accepted.take(step));
    }

    /// Adds the course of a member that joined after step `joined_after`, or with a `sign` of -1 subtracts it. Leaves
    /// out the member's steps that are already `planned` or `delivered`, whose sums have been used.
    pub fn count(&mut self, course: &Course, joined_after: u64, band: u8, (planned, delivered): (u32, u32), sign: i64) {
        let band = usize::from(band);
        if band >= self.accepted.len() {
            self.accepted.resize(band + 1, ByStep::ZERO);
        }
        for step in delivered + 1..course.steps + 1 {
            self.accepted[band].add(joined_after + u64::from(step), sign, course.accepted_in(step));
        }
        let mut room = course.room;
        if let Some(page) = self.block_size.filter(|_| self.follows_deliveries) {
            for steps in 0..course.steps + 1 {
                let (step, next) = (joined_after - 1 + u64::from(steps), course.room_after(steps));
                if step > self.drawn {
                    self.blocks.add(step, sign, (next - room) / page);
                }
                room = next;
            }
            room = u32::MAX;
        }
        for step in (1..course.steps + 1).take_while(|_| planned < course.steps) {
            let (end, mut blocks) = (course.chunk(step).end, 0);
            while let Some(block_size) = self.block_size.filter(|_| end.min(self.furthest) > room) {
                (room, blocks) = (room + block_size, blocks + 1);
            }
            if step > planned {
                let step = joined_after + u64::from(step);
                self.context.add(step, sign, end);
                self.blocks.add(step, sign, blocks);
                self.keys.iter_mut().for_each(|(reach, keys)| keys.add(step, sign, reach.keys(end)));
            }
        }
    }
}
