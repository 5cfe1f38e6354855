//! What a scheduler keeps for each request on its rank.

use servesim_sim::Span;

use crate::engine::Engine;
use crate::kv_pool::Lease;
use crate::protocol::Job;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    /// It has its blocks, and KV for this many tokens is on its way into them.
    Loading(u32),
    Loaded,
    Running,
}

/// Its counts assume that every draft in flight is accepted.
pub struct Sequence {
    pub job: Box<Job>,
    pub lease: Lease,
    /// Tokens hit in cache or scheduled so far.
    pub num_computed: u32,
    /// Its tokens in batches that are not yet delivered. A preemption leaves them there.
    pub num_in_flight: u32,
    /// Tokens being sampled and not yet delivered.
    pub num_placeholders: u32,
    /// The drafts among the placeholders that will be rejected. No decision may depend on this.
    pub(super) num_to_reject: u32,
    /// Whether its latest batch since its admission samples. Only then does it have drafts.
    pub is_decoding: bool,
    /// In a pipeline, the first pass by which its sampled token is back.
    pub next_pass: u64,
    /// It is not scheduled once it is sure to have this many tokens.
    pub limit: u32,
    /// One new token is a decode if at least this many tokens are computed.
    pub decodes_from: u32,
    /// The meter's time under each shortage when it began to wait.
    pub shortages_before: [Span; 3],
}

impl Sequence {
    /// The tokens that it would take in a batch without limits, not counting drafts.
    #[inline]
    pub fn demand(&self) -> u32 {
        let is_done = self.job.num_tokens + self.num_placeholders.min(1) >= self.limit;
        if is_done { 0 } else { self.job.num_tokens + self.num_placeholders - self.num_computed }
    }

    /// How many of its next `tokens` are drafts. None if they don't reach a token to sample.
    #[inline]
    pub fn drafts_among(&self, tokens: u32) -> Option<u32> {
        (self.num_computed + tokens).checked_sub(self.job.num_tokens + self.num_placeholders)
    }

    /// The context with which its next decode is timed.
    #[inline]
    pub fn context(&self, engine: &Engine) -> u32 {
        self.num_computed - if self.num_to_reject > 0 && engine.sglang.is_some() { self.num_to_reject } else { 0 }
    }

    #[inline]
    pub fn is_decode(&self, tokens: u32) -> bool {
        self.num_computed >= self.decodes_from && tokens == 1 + self.drafts_among(tokens).unwrap_or(0)
    }
}
