//! vLLM's part in a scheduler.

use std::sync::Arc;

use servesim_sim::{Ask, Key};

use super::cut::Cutter;
use super::pass::Pass;
use super::waiting::Waiting;
use super::{admission, running};
use crate::engine::{Engine, Reservation};
use crate::kv_pool::{BeginPass, Draw, PagedPool, Register};
use crate::protocol::Stage;
use crate::scheduler::batch::{Batch, Turn};
use crate::scheduler::sequence::Sequence;
use crate::scheduler::sequences::Sequences;
use crate::scheduler::transfers::Transfers;

pub struct Vllm {
    engine: Arc<Engine>,
    cutter: Option<Cutter>,
    blocks_per_decode: u64,
    waiting: Waiting,
    /// Whether the last pass that could prefill left sequences waiting. Then no prefill is deferred.
    is_behind: bool,
}

impl Vllm {
    pub fn new(engine: &Arc<Engine>) -> Self {
        let blocks = |block_size: u32| u64::from((1 + engine.drafts()).div_ceil(block_size));
        let blocks_per_decode = engine.kv.groups.iter().map(|group| blocks(group.block_size)).sum();
        Self {
            engine: Arc::clone(engine),
            cutter: Cutter::of(engine),
            blocks_per_decode,
            waiting: Waiting::new(engine.queueing),
            is_behind: false,
        }
    }

    #[inline]
    pub fn enqueue(&mut self, key: Key, sequences: &Sequences) {
        self.waiting.push(key, sequences);
    }

    #[inline]
    pub fn plan(
        &mut self,
        sequences: &mut Sequences,
        transfers: &mut Transfers,
        pool: &mut PagedPool,
        turn: Turn,
        batch: &mut Batch,
    ) {
        pool.ask(BeginPass);
        let (engine, cutter, waiting) = (&*self.engine, self.cutter.as_ref(), &mut self.waiting);
        let chunk_cap = engine.long_prefill_token_threshold.filter(|_| sequences.len() > 1).unwrap_or(u32::MAX);
        let has_decodes =
            || sequences.members() > 0 || sequences.active().iter().any(|key| sequences[*key].is_decoding);
        let (budget, defers_prefills) =
            (engine.max_num_batched_tokens, turn == Turn::ThrottlesPrefill && !self.is_behind && has_decodes());
        let mut pass = Pass {
            engine,
            cutter,
            blocks_per_decode: self.blocks_per_decode,
            waiting,
            sequences,
            transfers,
            pool,
            batch,
            budget,
            chunk_cap,
            defers_prefills,
        };
        running::schedule(&mut pass);
        if !pass.batch.preempted.is_empty() {
            return pass.batch.shortage = Some(Stage::Blocks);
        }
        pass.batch.shortage = admission::admit_all(&mut pass).err();
        pass.waiting.end_pass();
        if !defers_prefills {
            self.is_behind = pass.batch.shortage.is_some();
        }
    }

    #[inline]
    pub fn deliver(&self, Sequence { job, lease, .. }: &mut Sequence, tokens: u32, pool: &mut PagedPool) {
        // The last token is in no block yet.
        pool.ask(Register { lease, content: &job.content, tokens: (job.num_tokens + tokens).min(job.stop) - 1 });
    }

    #[inline]
    pub fn repeat(&self, blocks: u32, pool: &mut PagedPool) {
        pool.ask(Draw(blocks));
    }

    /// A pass that differs only in having fewer free blocks is quiet if it admits no request, for the same reason.
    #[inline]
    pub fn quiet_passes(&self, last: &Batch, sequences: &Sequences, pool: &PagedPool, most: u32) -> u32 {
        let may_defer = self.engine.data_parallel.lockstep.is_some_and(|lockstep| lockstep.prefill_interval > 1);
        let queue_is_unchanged = match last.shortage {
            // A pass that preempts does not look at the queue.
            _ if !last.preempted.is_empty() => false,
            Some(_) if may_defer && !self.is_behind => false,
            None | Some(Stage::Slot) => true,
            // Other replicas can change the shared cache's hit for the head of the queue.
            Some(Stage::Blocks) if self.engine.shared_cache.is_some() => false,
            // Otherwise an eviction could shorten the head's hit, and with it what the head must find room for.
            Some(Stage::Blocks) => self.engine.reservation != Reservation::FirstChunk && self.engine.chunked_prefill,
            Some(_) => false,
        };
        if queue_is_unchanged { sequences.cohort().steps_within(pool.free(), most) } else { 0 }
    }

    pub fn prune(&mut self, sequences: &Sequences) {
        self.waiting.prune(sequences);
    }
}
