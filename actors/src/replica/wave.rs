//! Ranks in lockstep run in *waves*. A request wakes them all, and they all keep stepping until they agree that none
//! has work, which they check only now and then.

use crate::engine::Lockstep;

/// After this many steps in a row with requests and no batch, only a message can help. It is more than can be in flight.
const STALLED_AFTER: u64 = 128;

pub struct Wave {
    settings: Lockstep,
    /// The steps of the wave so far. Zero between waves.
    steps: u64,
    /// The latest steps in which ranks had requests, none had a batch, and no message came.
    futile_steps: u64,
}

impl Wave {
    pub fn new(settings: Lockstep) -> Self {
        Self { settings, steps: 0, futile_steps: 0 }
    }

    /// Whether the next step is one in which prefills give way to decodes.
    #[inline]
    pub fn throttles_prefill(&self) -> bool {
        !self.steps.is_multiple_of(self.settings.prefill_interval.into())
    }

    /// Returns whether there is a next step, and counts it.
    #[inline]
    pub fn goes_on(&mut self, has_requests: bool, has_batch: bool) -> bool {
        self.futile_steps = if has_requests && !has_batch { self.futile_steps + 1 } else { 0 };
        let asks = self.steps == 1 || self.steps.is_multiple_of(self.settings.sync_interval.into());
        self.steps = if has_requests || !asks { self.steps + 1 } else { 0 };
        self.steps > 0
    }

    /// Counts steps in which some rank had work.
    #[inline]
    pub fn repeat(&mut self, steps: usize) {
        self.steps += steps as u64;
    }

    /// Whether the ranks would run dummy batches for ever, unless a message frees some blocks.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.futile_steps >= STALLED_AFTER
    }

    #[inline]
    pub fn note_message(&mut self) {
        self.futile_steps = 0;
    }

    pub fn end(&mut self) {
        self.steps = 0;
    }
}
