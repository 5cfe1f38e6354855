//! One attempt at decoding the running list, and the retractions that make it fit.

use std::cmp::Reverse;
use std::convert::Infallible;

use servesim_sim::Key;

use crate::engine::Engine;
use crate::kv_pool::RadixPool;
use crate::scheduler::batch::Batch;
use crate::scheduler::sequence::Sequence;
use crate::scheduler::sequences::{End, Sequences};

/// A retraction makes room for this many tokens of each request that stays, and expects each to need as many more.
const TOKENS_AFTER_RETRACTION: u32 = 20;

pub struct Decode<'a> {
    pub engine: &'a Engine,
    pub sequences: &'a mut Sequences,
    pub pool: &'a mut RadixPool,
    pub batch: &'a mut Batch,
    pub cut: Option<Key>,
    /// The position in the batch at which `gather` puts the running list's active sequences.
    pub first: usize,
}

impl Decode<'_> {
    /// Puts the running list into the batch, without the sequences whose last token is in flight. Returns whether it
    /// left any out.
    #[inline]
    pub fn gather(&mut self) -> bool {
        let (width, mut has_dropped) = (1 + self.engine.drafts(), false);
        // In a mixed batch, the prefill's sequences come last among the active ones.
        let listed = &self.sequences.active()[..self.sequences.active().len() - self.first];
        self.batch.scheduled.truncate(self.first);
        for &key in listed.iter().filter(|key| Some(**key) != self.cut) {
            match self.sequences[key].demand() {
                0 => has_dropped = true,
                _ => self.batch.scheduled.push((key, width)),
            }
        }
        has_dropped
    }

    #[inline]
    pub fn len(&self) -> u32 {
        (self.batch.scheduled.len() - self.first) as u32 + self.sequences.members()
    }

    /// Whether the step fits in memory. Evicts for the step even if it does not fit.
    #[inline]
    pub fn fits(&mut self) -> bool {
        let (pages, _) = self.need();
        self.pool.make_room(pages);
        pages <= self.pool.free_in_both()
    }

    /// Takes requests off the list until the rest fit. Returns the new [`Ratio`](super::ratio::Ratio).
    #[cold]
    pub fn retract(&mut self) -> f64 {
        self.sequences.dissolve_cohorts(self.pool);
        self.gather();
        self.batch.scheduled.sort_by_key(|(key, _)| {
            let job = &self.sequences[*key].job;
            (Reverse(job.num_tokens - job.view.prompt_tokens), job.view.prompt_tokens)
        });
        self.sequences.move_to(End::Back, self.batch.scheduled.iter().map(|(key, _)| *key));
        while let Some((key, _)) = self.batch.scheduled.pop() {
            if self.batch.scheduled.is_empty() {
                self.batch.given_up = Some(key);
                break;
            }
            assert_eq!(self.sequences.preempt(self.sequences.active().len() - 1), key);
            self.sequences.discard_samples(key);
            self.pool.release(self.sequences[key].lease.hold_mut());
            self.pool.make_room((TOKENS_AFTER_RETRACTION * self.len()).div_ceil(self.engine.kv.block_size));
            self.batch.preempted.push(key);
            if self.fits() {
                break;
            }
        }
        let jobs = self.batch.scheduled.iter().map(|(key, _)| &self.sequences[*key].job);
        let (expected, declared) = jobs.fold((0, 1), |(expected, declared), job| {
            let beyond_prompt = |tokens: u32| u64::from(tokens - job.view.prompt_tokens);
            (expected + beyond_prompt(job.num_tokens + TOKENS_AFTER_RETRACTION), declared + beyond_prompt(job.limit))
        });
        (expected as f64 / declared as f64).min(1.0)
    }

    /// Allocates the step's pages. The running list must fit.
    #[inline]
    pub fn allocate(&mut self) {
        let Ok(()) = self
            .sequences
            .visit_members::<Infallible>(None, |entry, cohort| Ok(entry.visit_windows(cohort, self.pool)));
        for &(key, _) in &self.batch.scheduled[self.first..] {
            let Sequence { job, lease, .. } = &mut self.sequences[key];
            self.pool.begin_decode(lease.hold_mut(), job.num_tokens - 1);
        }
        let (_, tokens) = self.need();
        self.pool.make_room(room_to_make(self.engine, self.len(), tokens));
        self.pool.draw(self.sequences.cohort().blocks_for_next_step());
        for &(key, _) in &self.batch.scheduled[self.first..] {
            let reach = self.reach(&self.sequences[key]);
            self.pool.extend(self.sequences[key].lease.hold_mut(), reach);
        }
        self.batch.has_cohort_step = true;
    }

    /// The pages that the step takes, and the tokens that it allocates.
    #[inline]
    fn need(&self) -> (u32, u32) {
        let of_cohort = self.sequences.cohort().blocks_for_next_step();
        let own = self.batch.scheduled[self.first..].iter().map(|(key, _)| &self.sequences[*key]);
        own.fold((of_cohort, of_cohort * self.engine.kv.block_size), |(pages, tokens), sequence| {
            let (hold, reach) = (sequence.lease.hold(), self.reach(sequence));
            (pages + self.pool.shortfall(hold, reach), tokens + reach.saturating_sub(hold.allocated))
        })
    }

    /// The tokens that a sequence must have pages for. With drafts, that is two whole steps beyond what is delivered.
    #[inline]
    fn reach(&self, Sequence { job, lease, num_computed, .. }: &Sequence) -> u32 {
        match self.engine.drafts() {
            0 => num_computed + 1,
            drafts => {
                let processed = lease.hold().prefill_end.max(job.num_tokens - 1);
                (processed + 2 * (1 + drafts)).next_multiple_of(self.engine.kv.block_size)
            }
        }
    }
}

/// The pages that SGLang frees by eviction, needed or not, before `sequences` sequences allocate `tokens` tokens.
#[inline]
pub fn room_to_make(engine: &Engine, sequences: u32, tokens: u32) -> u32 {
    match engine.kv.block_size {
        _ if engine.speculation.is_none() => sequences,
        page if page > 1 && tokens > 0 => tokens.div_ceil(page) + sequences,
        _ => tokens,
    }
}
