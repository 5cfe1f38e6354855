//! A request's work, which travels in messages. Only the actor that owns the job can change it.

use std::ops::{AddAssign, SubAssign};

use servesim_sim::{Key, SimTime};

use super::content::Content;
use super::ids::{ReplicaId, SequenceId};
use super::order::RequestView;
use super::stage::StageClock;

/// A request and its progress. It knows tokens, never physical blocks.
#[derive(Debug)]
pub struct Job {
    pub request: Key,
    /// The request's number in logs.
    pub index: u64,
    pub view: RequestView,
    /// If false, the view's `max_tokens` is the answer's true length.
    pub declares_max_tokens: bool,
    /// Whether the server is told that the answer will reach its limit.
    pub ignores_eos: bool,
    pub content: Content,
    pub arrival: SimTime,
    /// When the client gives up.
    pub deadline: Option<SimTime>,
    /// The band under which its latencies and tokens are counted.
    pub band: u8,
    /// False during the warm-up.
    pub measured: bool,
    /// Log probabilities per token, the sampled one included.
    pub logprobs: u32,
    /// The prompt plus the tokens delivered.
    pub num_tokens: u32,
    /// The length at which the model stops. No decision may depend on it before it is reached.
    pub stop: u32,
    /// The server's limit on the sequence's length.
    pub limit: u32,
    /// See [`Order::accepted`](super::Order::accepted). `verifications` counts the batches that have verified its
    /// drafts.
    pub accepted: Option<Box<[u16]>>,
    pub verifications: u32,
    /// Which of its replica's API servers took it.
    pub api_server: u16,
    pub last_token: Option<SimTime>,
    /// The cache hit of its first admission.
    pub cached: Option<Cached>,
    pub replica: Option<ReplicaId>,
    /// What the router still counts against that replica.
    pub charge: Load,
    /// The next progress to report to the routing policy. None unless the policy subscribes to responses.
    pub awaited: Option<Progress>,
    pub handoff: Option<Handoff>,
    pub clock: StageClock,
}

impl Job {
    /// The position at which decoding starts, if the job is admitted now.
    #[inline]
    pub fn prefill_end(&self) -> u32 {
        self.view.prompt_tokens.max(self.num_tokens - 1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cached {
    pub tokens: u32,
    /// `on_host` of the tokens were reloaded over the host link, and `shared` of those came from the shared cache.
    pub on_host: u32,
    pub shared: u32,
}

/// How far a replica's response has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    FirstToken,
    End,
}

/// KV that a prefill replica keeps until a decode replica has fetched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handoff {
    pub sequence: SequenceId,
    pub since: SimTime,
}

/// Work that a replica was given and has not done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub requests: u32,
    /// The requests that the replica has not started.
    pub queued: u32,
    /// The uncached prompt tokens, as the router estimated them, of the requests that have no token yet.
    pub prefill_tokens: u64,
    /// The prompt tokens of all the requests.
    pub prompt_tokens: u64,
}

impl Load {
    /// The load of a handoff: the request counts against the prefill replica until its blocks are freed.
    pub const HANDOFF: Self = Self { requests: 1, queued: 0, prefill_tokens: 0, prompt_tokens: 0 };

    #[inline(always)]
    pub fn is_zero(&self) -> bool {
        u64::from(self.requests | self.queued) | self.prefill_tokens | self.prompt_tokens == 0
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.queued += other.queued;
        self.prefill_tokens += other.prefill_tokens;
        self.prompt_tokens += other.prompt_tokens;
    }
}

impl SubAssign for Load {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.requests -= other.requests;
        self.queued -= other.queued;
        self.prefill_tokens -= other.prefill_tokens;
        self.prompt_tokens -= other.prompt_tokens;
    }
}
