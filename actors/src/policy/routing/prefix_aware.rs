//! Weighs the prefill that a replica's cache would save against the work that the replica already has.
//!
//! The cost is in tokens: what this request would have to compute there, the prompts queued ahead of it, and a share of
//! the context of every request there, which slows each step and crowds the cache. A replica without room for the
//! request comes last: there it would wait for whole answers to end, which no router can foresee. A token that it would
//! reload from host memory counts as a fraction of one that it would compute.

use super::interface::{FleetView, Routing, Subscription, Weights, cheapest};
use crate::protocol::{Load, ReplicaId, RequestView};

#[derive(Clone, Copy)]
pub struct PrefixAwareConfig {
    /// How many tokens of load one token of saved prefill is worth.
    pub cache_weight: f64,
    /// The limits of one replica.
    pub max_num_seqs: u32,
    pub kv_tokens: u64,
    pub has_host_tier: bool,
}

pub struct PrefixAware {
    config: PrefixAwareConfig,
    shortlist: Vec<(ReplicaId, u32)>,
}

const CONTEXT_WEIGHT: f64 = 0.1;
/// A reload over PCIe takes about this share of a prefill's time.
const RELOAD_WEIGHT: f64 = 0.1;
/// A penalty above any cost of a replica with room.
const NO_ROOM: f64 = 1e15;
/// An upper bound on a cost's relative rounding error.
const ROUNDING: f64 = 1e-14;

impl PrefixAware {
    pub fn new(config: PrefixAwareConfig) -> Self {
        Self { config, shortlist: Vec::new() }
    }
}

impl PrefixAwareConfig {
    #[inline]
    fn cost(&self, uncached: f64, load: Load, has_blocks: bool) -> f64 {
        let has_room = (load.requests < self.max_num_seqs && has_blocks) || load.requests == 0;
        self.cache_weight * uncached
            + load.prefill_tokens as f64
            + CONTEXT_WEIGHT * load.prompt_tokens as f64
            + if has_room { 0.0 } else { NO_ROOM }
    }

    fn cost_on(&self, replica: ReplicaId, request: &RequestView, fleet: &mut dyn FleetView) -> f64 {
        let on_gpu = fleet.cached_tokens(replica);
        let mut uncached = f64::from(request.prompt_tokens.saturating_sub(on_gpu));
        if self.has_host_tier {
            uncached -= (1.0 - RELOAD_WEIGHT) * f64::from(fleet.host_tokens(replica).saturating_sub(on_gpu));
        }
        let load = fleet.load(replica);
        let wanted = (load.prefill_tokens + u64::from(request.prompt_tokens)) as f64;
        let has_blocks = fleet.kv_use(replica) + wanted / self.kv_tokens as f64 <= 1.0;
        self.cost(uncached, load, has_blocks)
    }
}

impl Routing for PrefixAware {
    /// Asking a replica is slow, so a large fleet asks the likeliest first, and then only those that could beat the best.
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        let Self { config, shortlist } = self;
        shortlist.clear();
        fleet.shortlist(None, shortlist);
        let Some((likeliest, _)) = shortlist.pop() else {
            return cheapest(fleet, |fleet, replica| config.cost_on(replica, request, fleet));
        };
        let rank = |replica, fleet: &mut dyn FleetView| {
            (config.cost_on(replica, request, fleet), fleet.load(replica).requests, replica)
        };
        let (mut best, uncached_cost) =
            (rank(likeliest, fleet), config.cache_weight * f64::from(request.prompt_tokens));
        let limit = (best.0 - uncached_cost + ROUNDING * (best.0 + uncached_cost)) / CONTEXT_WEIGHT;
        fleet.shortlist(Some(limit.ceil() as i64), shortlist);
        for &(replica, most_cached) in shortlist.iter().filter(|(replica, _)| *replica != likeliest) {
            let (load, least_uncached) = (fleet.load(replica), request.prompt_tokens - most_cached);
            if (config.cost(least_uncached.into(), load, true), load.requests, replica) < best
                && let own = rank(replica, fleet)
                && own < best
            {
                best = own;
            }
        }
        best.2
    }

    /// An estimate is a cost in units of `CONTEXT_WEIGHT`, minus the cost of the wholly uncached prompt. It is a lower
    /// bound.
    fn subscription(&self) -> Subscription {
        let [prefill_token, cached_token] =
            [1.0, self.config.cache_weight].map(|own| (own / CONTEXT_WEIGHT).ceil() as u32);
        Subscription { shortlist: Some(Weights { prefill_token, prompt_token: 1, cached_token }), ..Subscription::NONE }
    }
}
