//! One scheduling pass under way: its token budget, and the batch so far.

use servesim_sim::{Ask, Key};

use super::cut::Cutter;
use super::waiting::Waiting;
use crate::engine::Engine;
use crate::kv_pool::{Allocate, PagedPool, Register, Retire};
use crate::scheduler::batch::Batch;
use crate::scheduler::sequence::Sequence;
use crate::scheduler::sequences::Sequences;
use crate::scheduler::transfers::Transfers;
use crate::speculation::HitRule;

pub struct Pass<'a> {
    pub engine: &'a Engine,
    pub cutter: Option<&'a Cutter>,
    /// The most blocks that one decode can take, in all groups together.
    pub blocks_per_decode: u64,
    pub waiting: &'a mut Waiting,
    pub sequences: &'a mut Sequences,
    pub transfers: &'a mut Transfers,
    pub pool: &'a mut PagedPool,
    pub batch: &'a mut Batch,
    /// The tokens that the batch can still take, and the most for one sequence.
    pub budget: u32,
    pub chunk_cap: u32,
    /// Whether prefills wait for a step that all ranks give to them.
    pub defers_prefills: bool,
}

impl Pass<'_> {
    /// The length to which a chunk of `tokens` is cut, for a sequence that has a lease.
    #[inline]
    pub fn cut(&self, sequence: &Sequence, tokens: u32) -> u32 {
        self.cutter.map_or(tokens, |cutter| {
            cutter.cut(&sequence.job, sequence.lease.junction(), sequence.num_computed, tokens)
        })
    }

    /// Retires what a sequence no longer needs, and takes the blocks for its next `tokens`. False if too few are free.
    #[inline]
    pub fn allocate(&mut self, key: Key, tokens: u32) -> bool {
        let Sequence { lease, num_computed, num_in_flight, .. } = &mut self.sequences[key];
        self.pool.ask(Retire { lease, processed: *num_computed - *num_in_flight });
        self.pool.ask(Allocate { lease, chunk: *num_computed..*num_computed + tokens })
    }

    /// Puts a sequence that has its blocks into the batch. The blocks are cached at once, before they are computed.
    #[inline]
    pub fn schedule(&mut self, key: Key, tokens: u32) {
        let Sequence { job, lease, num_computed, .. } = &mut self.sequences[key];
        let known = job.num_tokens - u32::from(self.pool.hit_rule() == HitRule::NextToken);
        self.pool.ask(Register { lease, content: &job.content, tokens: known.min(*num_computed + tokens) });
        self.budget = self.budget.checked_sub(tokens).expect("a chunk is cut to the budget");
        self.batch.scheduled.push((key, tokens));
    }
}
