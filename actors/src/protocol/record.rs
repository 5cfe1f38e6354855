//! The records of a finished request and of a batch.

use servesim_sim::{BatchShape, SimTime, Span};

use super::ids::ReplicaId;
use super::job::Cached;
use super::order::RequestView;
use super::stage::StageTimes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    Rejected(Refusal),
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The prompt is `max_model_len` tokens or longer.
    TooLong,
    /// It declares a `max_tokens` above `max_model_len`.
    MaxTokens,
    /// An admission policy rejected it.
    Admission,
    /// No replica was up, and none would ever be.
    NoReplica,
    /// SGLang could never admit it, and would hang.
    PoolTooSmall,
}

/// All that is known of a request once it has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestRecord {
    pub index: u64,
    pub view: RequestView,
    pub measured: bool,
    pub outcome: Outcome,
    /// The last replica that it was sent to.
    pub replica: Option<ReplicaId>,
    pub arrival: SimTime,
    pub first_token: Option<SimTime>,
    pub finish: SimTime,
    /// The tokens delivered.
    pub output_tokens: u32,
    /// Completed, but cut short at `max_model_len` or `max_new_tokens`.
    pub truncated: bool,
    /// Aborted by the server for lack of KV memory.
    pub ran_out_of_memory: bool,
    pub cached: Cached,
    pub preemptions: u32,
    pub retries: u32,
    /// The part of TTFT spent in queues; zero without a first token.
    pub queued: Span,
    pub stages: StageTimes,
}

impl RequestRecord {
    pub fn ttft(&self) -> Option<Span> {
        self.first_token.map(|first| first - self.arrival)
    }

    /// None with fewer than two tokens.
    pub fn tpot(&self) -> Option<Span> {
        let gaps = self.output_tokens.saturating_sub(1);
        (self.finish - self.first_token?).0.checked_div(gaps.into()).map(Span)
    }

    pub fn e2e(&self) -> Span {
        self.finish - self.arrival
    }
}

/// One non-empty batch. Requests are named by their index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepRecord {
    pub replica: ReplicaId,
    /// 0 without data parallelism.
    pub rank: u16,
    /// From 0 on each rank.
    pub step: u64,
    pub start: SimTime,
    pub end: SimTime,
    pub shape: BatchShape,
    /// Each request and its tokens, in scheduling order.
    pub scheduled: Vec<(u64, u32)>,
    /// The preempted requests, ascending. Includes those preempted by empty passes since the previous step.
    pub preempted: Vec<u64>,
    pub finished: Vec<u64>,
    /// Straight after the pass.
    pub free_blocks: u32,
    /// None for vLLM.
    pub radix: Option<RadixCounts>,
}

/// The free room in SGLang's pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RadixCounts {
    /// The free blocks that are cached.
    pub evictable_blocks: u32,
    pub free_window_blocks: Option<u32>,
    pub free_states: Option<u32>,
}
