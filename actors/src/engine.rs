//! One kind of replica, with every setting resolved and checked.

use servesim_sim::plan::{HostLink, KvLayout};
use servesim_sim::{Bandwidth, BatchShape, ReachSums, Span, StepLine};

use crate::policy::eviction::Eviction;
use crate::policy::queueing::Queueing;
use crate::protocol::{Refusal, RequestView};
use crate::sglang::{self, SecondPool, Sglang};
use crate::speculation::{HitRule, Speculation};
use crate::timing::Timing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Decodes. Also prefills, unless the fleet has prefill replicas.
    Serve,
    Prefill,
}

/// How much KV must be free before a request is admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reservation {
    /// Enough for its first chunk.
    FirstChunk,
    /// Enough for its whole prompt, though only the first chunk is allocated. vLLM's default.
    Prompt,
    /// Enough for its prompt and declared `max_tokens`, all allocated at once, so that nothing is ever preempted.
    MaxTokens,
}

/// A replica's ranks. Each has its own scheduler and pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataParallel {
    pub ranks: u32,
    /// The processes that take requests, each of which picks a rank by itself.
    pub api_servers: u32,
    /// None where the ranks share no layer, and so run independently.
    pub lockstep: Option<Lockstep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lockstep {
    /// The ranks check whether any of them has work once in this many steps.
    pub sync_interval: u32,
    /// A prefill may run beside decodes once in this many steps.
    pub prefill_interval: u32,
}

impl DataParallel {
    pub const NONE: Self = Self { ranks: 1, api_servers: 1, lockstep: None };
}

/// The cache that all replicas share, and each one's link to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SharedTier {
    pub blocks: u32,
    pub block_bytes: u64,
    pub bandwidth: Bandwidth,
    pub latency: Span,
}

/// One replica's settings. The limits on blocks, sequences and tokens apply to each rank.
#[derive(Clone)]
pub struct Engine {
    /// None for vLLM. In SGLang a block is a page, and async scheduling is overlap.
    pub sglang: Option<Sglang>,
    pub role: Role,
    pub gpus: u32,
    /// The number of pipeline stages.
    pub stages: u32,
    pub data_parallel: DataParallel,
    pub speculation: Option<Speculation>,
    /// Without a model, a block has zero bytes.
    pub kv: KvLayout,
    /// Windows and states stay cached at every multiple of this many tokens, unless it is 0.
    pub retention_interval: u32,
    /// The blocks of the KV pool, including the null block.
    pub blocks: u32,
    pub host_blocks: u32,
    pub shared_cache: Option<SharedTier>,
    /// Whether host memory and the shared cache leave out the blocks of answers.
    pub offload_prompt_only: bool,
    /// The server's own cap on every answer, whatever a request declares.
    pub max_new_tokens: Option<u32>,
    pub max_num_seqs: u32,
    pub max_num_batched_tokens: u32,
    pub long_prefill_token_threshold: Option<u32>,
    pub watermark_blocks: u32,
    pub chunked_prefill: bool,
    pub async_scheduling: bool,
    pub reservation: Reservation,
    pub queueing: &'static dyn Queueing,
    pub eviction: &'static dyn Eviction,
    pub timing: Timing,
    /// A factor on every step's time.
    pub step_scale: Option<f64>,
    /// None without a model.
    pub host_link: Option<HostLink>,
}

impl Engine {
    pub const MOST_STAGES: u32 = 63;

    /// The blocks of all ranks together, without the null blocks.
    pub fn usable_blocks(&self) -> u32 {
        (self.blocks - 1).saturating_mul(self.data_parallel.ranks)
    }

    pub fn slots(&self) -> u32 {
        self.max_num_seqs.saturating_mul(self.data_parallel.ranks)
    }

    /// The length at which the server ends an answer, or why it rejects the request. `max_model_len` is the fleet's.
    #[inline]
    pub fn longest_sequence(
        &self,
        view: &RequestView,
        (declares_max_tokens, ignores_eos): (bool, bool),
        max_model_len: u32,
    ) -> Result<u32, Refusal> {
        match (self.sglang, self.kv.block_size) {
            (Some(_), page) => {
                sglang::longest_sequence(view, ignores_eos, ((self.blocks - 1) * page, page), max_model_len)
            }
            _ if view.prompt_tokens >= max_model_len => Err(Refusal::TooLong),
            _ if declares_max_tokens && view.max_tokens > max_model_len => Err(Refusal::MaxTokens),
            _ => Ok(max_model_len.min(view.prompt_tokens.saturating_add(self.max_new_tokens.unwrap_or(u32::MAX)))),
        }
    }

    /// Whether a sequence that only decodes can free blocks before it ends.
    pub fn retires_blocks(&self) -> bool {
        let second_pool = self.sglang.and_then(|own| own.second_pool);
        self.kv.is_hybrid() || matches!(second_pool, Some(SecondPool::Windows { .. }))
    }

    /// The most batches that are planned and not yet delivered.
    pub fn batches_in_flight(&self) -> usize {
        self.stages as usize + usize::from(self.async_scheduling)
    }

    /// The number of draft tokens that a decode verifies.
    #[inline]
    pub fn drafts(&self) -> u32 {
        self.speculation.as_ref().map_or(0, Speculation::drafts)
    }

    /// The tokens beyond a chunk's end that the drafter needs room for.
    pub fn lookahead(&self) -> u32 {
        if self.hit_rule() == HitRule::Usual { 0 } else { self.drafts() }
    }

    pub fn hit_rule(&self) -> HitRule {
        self.speculation.as_ref().map_or(HitRule::Usual, |speculation| speculation.hit_rule)
    }

    /// What a rank with nothing to do runs, to keep in step with the others.
    pub fn dummy_batch(&self) -> BatchShape {
        let mut shape = BatchShape { draft_tokens: self.drafts(), ..BatchShape::default() };
        shape.add_decodes(1, 1);
        shape
    }

    /// One rank's time in a stage, without `reach_time` and `shared_time`. With a pipeline, the line is valid only for
    /// this batch.
    #[inline(always)]
    pub fn step_line(&self, stage: usize, shape: &BatchShape) -> StepLine {
        let line = self.timing.line((stage, self.stages), shape);
        self.step_scale.map_or(line, |factor| line.scaled(factor))
    }

    /// The time of the layers that attend to a window or a chunk. `sums` is empty, or has one entry for each such
    /// reach.
    #[inline]
    pub fn reach_time(&self, stage: usize, sums: impl ExactSizeIterator<Item = ReachSums>) -> Span {
        match &self.timing {
            Timing::Plan(stages) if sums.len() > 0 => self.scaled(stages[stage].reach_time(sums)),
            _ => Span::ZERO,
        }
    }

    /// The time of the layers that span all ranks, given the sum and the largest of the ranks' tokens.
    #[inline]
    pub fn shared_time(&self, stage: usize, (total, most): (u32, u32)) -> Span {
        match &self.timing {
            Timing::Plan(stages) if self.data_parallel.lockstep.is_some() => {
                self.scaled(stages[stage].shared_time(total, most))
            }
            _ => Span::ZERO,
        }
    }

    #[inline(always)]
    pub fn rank_time(&self, stage: usize, shape: &BatchShape, sums: &[ReachSums]) -> Span {
        self.step_line(stage, shape).at(shape.decode_context) + self.reach_time(stage, sums.iter().copied())
    }

    /// The time of a batch that has the replica to itself.
    pub fn time_alone(&self, shape: &BatchShape, sums: &[ReachSums]) -> Span {
        let tokens = (shape.tokens() + (self.data_parallel.ranks - 1) * self.dummy_batch().tokens(), shape.tokens());
        let stages = 0..self.stages as usize;
        stages
            .fold(Span::ZERO, |time, stage| time + self.rank_time(stage, shape, sums) + self.shared_time(stage, tokens))
    }

    /// Whether even the smallest prefill and the smallest decode move the clock.
    pub fn steps_take_time(&self) -> bool {
        let mut prefill = BatchShape::default();
        prefill.add_prefill(0, 1);
        [prefill, self.dummy_batch()].iter().all(|shape| self.time_alone(shape, &[]) > Span::ZERO)
    }

    #[inline]
    fn scaled(&self, time: Span) -> Span {
        self.step_scale.map_or(time, |factor| Span((time.0 as f64 * factor + 0.5) as u64))
    }
}
