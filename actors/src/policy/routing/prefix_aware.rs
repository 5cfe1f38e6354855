//! Weighs the prefill that a replica's cache would save against the work that the replica already has.
//!
//! All in tokens: what this request would have to compute there, the prompts queued ahead of it, and a share of the
//! context of every request there, which slows each step and crowds the cache.

use super::{FleetView, ReplicaId, RequestView, Routing, cheapest};

pub struct PrefixAware {
    /// How many tokens of load one token of saved prefill is worth.
    pub cache_weight: f64,
}

const CONTEXT_WEIGHT: f64 = 0.1;

impl Routing for PrefixAware {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        cheapest(fleet, |fleet, replica| {
            let uncached = request.prompt_tokens.saturating_sub(fleet.cached_tokens(replica));
            let load = fleet.load(replica);
            self.cache_weight * f64::from(uncached)
                + load.prefill_tokens as f64
                + CONTEXT_WEIGHT * load.prompt_tokens as f64
        })
    }
}
