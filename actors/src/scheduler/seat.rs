//! What the scheduler keeps for each request that it holds, and for each batch in flight.

use servesim_sim::{Key, SimTime, Span};

use crate::job::Job;
use crate::kv_pool::Lease;
use crate::observer::StepRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    /// It holds its blocks, and KV for this many tokens is on its way into them.
    Loading(u32),
    Loaded,
    Running,
}

pub struct Seat {
    pub job: Box<Job>,
    pub state: State,
    pub lease: Lease,
    /// Tokens hit in cache or scheduled so far.
    pub computed: u32,
    /// Tokens being sampled and not yet delivered.
    pub pending: u32,
    /// It is not scheduled once its known and pending tokens reach this.
    pub limit: u32,
    /// A single token on top of this many or more is a decode.
    pub decodes_from: u32,
    /// The tickets of its arrival and of its latest admission.
    pub arrival: u64,
    pub admission: u64,
    /// The last batch before it joined the cohort. Its counts above are as of that batch.
    pub joined_after: Option<u64>,
    /// The meter's time under each shortage when it arrived.
    pub shortages_before: [Span; 3],
}

impl Seat {
    /// The tokens that it would take in a batch without limits.
    #[inline]
    pub fn demand(&self) -> u32 {
        let length = self.job.known + self.pending;
        if length >= self.limit { 0 } else { length - self.computed }
    }
}

#[derive(Default)]
pub struct Batch {
    pub end: SimTime,
    /// The requests outside the cohort that it samples a token for, in order of admission.
    pub samples: Vec<Sample>,
    pub log: Option<Box<StepRecord>>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub seat: Key,
    pub admission: u64,
    /// The request's computed tokens after this batch.
    pub reached: u32,
}
