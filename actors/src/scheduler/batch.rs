//! What one scheduling pass decides.

use servesim_sim::Key;

use crate::protocol::{Cached, Stage};

/// What a pass may schedule, when ranks run in lockstep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Open,
    /// In vLLM, this step is reserved for decodes.
    ThrottlesPrefill,
    /// In SGLang with speculation, all ranks are asked for a prefill first, and for a decode only if none has one.
    PrefillOnly,
    DecodeOnly,
}

#[derive(Debug, Default)]
pub struct Batch {
    /// Whether every member of the cohort decodes in this batch. Sequences can join the cohort only through such a
    /// batch.
    pub has_cohort_step: bool,
    /// The other sequences and their tokens, in scheduling order.
    pub scheduled: Vec<(Key, u32)>,
    /// The sequences that stopped waiting, in order of admission.
    pub admitted: Vec<Admitted>,
    pub preempted: Vec<Key>,
    /// A sequence that the engine drops because it cannot continue it.
    pub given_up: Option<Key>,
    /// Why sequences are left waiting: one of [`Stage::SHORTAGES`].
    pub shortage: Option<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admitted {
    pub sequence: Key,
    pub cached: Cached,
    /// The blocks that must be copied in before the sequence runs. None if it is in this batch.
    pub to_load: Option<u32>,
}

impl Batch {
    #[inline]
    pub fn clear(&mut self) {
        (self.has_cohort_step, self.shortage, self.given_up) = (false, None, None);
        self.scheduled.clear();
        self.admitted.clear();
        self.preempted.clear();
    }
}
