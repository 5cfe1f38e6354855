//! What the router and an autoscaler need to know about a pool's replicas, beyond what responses tell them.

use std::iter::Sum;

use servesim_sim::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// The age of everything that the router sees of the replicas.
    pub delay: Span,
    pub used_blocks: bool,
    pub caches: Option<CacheEvents>,
    /// None unless their metrics are read. Otherwise, how much older than `delay` a reading can be.
    pub metrics: Option<Span>,
    /// Whether their caches' changes go into the [`Directory`](super::Directory).
    pub directory: bool,
}

/// When the router learns of the blocks that a pass stores and evicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheEvents {
    AtOnce,
    /// When the pass's step ends, as with an engine's KV events.
    AtStepEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheTier {
    Gpu,
    Host,
}

/// What an engine's `/metrics` shows: its state straight after its last finished step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub waiting: u32,
    pub running: u32,
    pub used_blocks: u32,
}

impl Interest {
    pub fn is_any(&self) -> bool {
        self.used_blocks || self.caches.is_some() || self.metrics.is_some()
    }

    /// The age of the oldest state that may be asked for.
    #[inline]
    pub fn lookback(&self) -> Span {
        self.delay + self.metrics.unwrap_or_default()
    }
}

impl Sum for Metrics {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(ranks: I) -> Self {
        ranks.fold(Self::default(), |a, b| Self {
            waiting: a.waiting + b.waiting,
            running: a.running + b.running,
            used_blocks: a.used_blocks.saturating_add(b.used_blocks),
        })
    }
}
