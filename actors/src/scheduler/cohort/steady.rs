//! A cohort's sums where each member takes one token in every step.

use servesim_sim::{ReachSums, SimTime};

use super::course::Course;
use super::reach::CohortReach;
use crate::engine::Engine;

pub struct Steady {
    /// The members' computed tokens, added up.
    pub computed: u64,
    /// How many members need a new block in each of the next `block_size` steps, in a ring that starts at `phase`.
    blocks_due: Vec<u32>,
    phase: usize,
    draws_blocks: bool,
    /// One for each of the timing's reaches.
    reaches: Vec<CohortReach>,
}

impl Steady {
    pub fn new(engine: &Engine, draws_blocks: bool) -> Self {
        let reaches = engine.timing.reaches().iter().copied().map(CohortReach::new).collect();
        let steps = if draws_blocks { engine.kv.block_size as usize } else { 1 };
        Self { computed: 0, blocks_due: vec![0; steps], phase: 0, draws_blocks, reaches }
    }

    #[inline]
    pub fn blocks_for_next_step(&self) -> u32 {
        self.blocks_due[self.phase]
    }

    /// The blocks that the next step draws, and each step after it.
    #[inline]
    pub fn blocks_ahead(&self) -> impl Iterator<Item = u32> {
        self.blocks_due[self.phase..].iter().chain(self.blocks_due.iter().cycle()).copied()
    }

    #[inline]
    pub fn reach_sums(&self, reach: usize, ahead: u32) -> ReachSums {
        self.reaches[reach].sums(ahead)
    }

    #[inline]
    pub fn plan_step(&mut self, members: u32) {
        self.computed += u64::from(members);
        self.reaches.iter_mut().for_each(|reach| reach.step(1));
        self.phase = if self.phase + 1 == self.blocks_due.len() { 0 } else { self.phase + 1 };
    }

    /// Plans a step at each of `times`, and calls `draw` with the blocks that it draws.
    #[inline]
    pub fn plan_steps(&mut self, members: u32, times: &[SimTime], mut draw: impl FnMut(u32, SimTime)) {
        self.computed += u64::from(members) * times.len() as u64;
        self.reaches.iter_mut().for_each(|reach| reach.step(times.len() as u32));
        let mut left = times;
        while !left.is_empty() {
            let due = &self.blocks_due[self.phase..];
            let (now, later) = left.split_at(left.len().min(due.len()));
            due.iter().zip(now).for_each(|(blocks, at)| draw(*blocks, *at));
            (self.phase, left) = (if now.len() == due.len() { 0 } else { self.phase + now.len() }, later);
        }
    }

    /// Adds a member. Its course is cut where it fills a window or starts a new chunk.
    #[inline]
    pub fn add(&mut self, course: &mut Course) {
        let computed = course.processed(0);
        for reach in &mut self.reaches {
            course.steps = course.steps.min(reach.steady_steps(computed));
            reach.add(computed);
        }
        self.computed += u64::from(computed);
        *self.blocks_due_for(computed) += u32::from(self.draws_blocks);
    }

    /// Removes a member that has had `planned` steps planned.
    #[inline]
    pub fn subtract(&mut self, course: &Course, planned: u32) {
        let computed = course.processed(0) + planned;
        self.reaches.iter_mut().for_each(|reach| reach.subtract(computed - planned, planned));
        self.computed -= u64::from(computed);
        *self.blocks_due_for(computed) -= u32::from(self.draws_blocks);
    }

    /// The entry of `blocks_due` that counts a member with `computed` tokens: the step that finds its blocks full.
    #[inline]
    fn blocks_due_for(&mut self, computed: u32) -> &mut u32 {
        let size = self.blocks_due.len();
        let step = self.phase + size - (computed % size as u32) as usize;
        &mut self.blocks_due[if step >= size { step - size } else { step }]
    }
}
