//! Weighs the prefill that a replica's cache would save against the work that the replica already has.
//!
//! All in tokens: what this request would have to compute there, the prompts queued ahead of it, and a share of the
//! context of every request there, which slows each step and crowds the cache. A replica without room for the request
//! comes last: there it would wait for whole answers to end, which no router can foresee. A token that it would reload
//! from host memory counts as a part of one that it would compute.

use super::interface::{FleetView, Routing, Subscription};
use crate::protocol::{Load, ReplicaId, RequestView};

#[derive(Clone, Copy)]
pub struct PrefixAwareConfig {
    /// How many tokens of load one token of saved prefill is worth.
    pub cache_weight: f64,
    /// What one replica has room for.
    pub max_num_seqs: u32,
    pub kv_tokens: u64,
    pub has_host_tier: bool,
}

pub struct PrefixAware {
    config: PrefixAwareConfig,
    /// For the request under way: the most that each replica can have cached, and the least that each can cost.
    most_cached: Vec<u32>,
    least_costs: Vec<f64>,
}

const CONTEXT_WEIGHT: f64 = 0.1;
/// A reload over PCIe takes about this share of a prefill's time.
const RELOAD_WEIGHT: f64 = 0.1;
/// More than any cost of a replica with room.
const NO_ROOM: f64 = 1e15;

impl PrefixAware {
    pub fn new(config: PrefixAwareConfig) -> Self {
        Self { config, most_cached: Vec::new(), least_costs: Vec::new() }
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

    /// The lowest wins: by cost, then by the number of requests, then by the replica's own.
    fn rank(&self, request: &RequestView, fleet: &mut dyn FleetView, replica: ReplicaId) -> (f64, u32, ReplicaId) {
        let on_gpu = fleet.cached_tokens(replica);
        let mut uncached = f64::from(request.prompt_tokens.saturating_sub(on_gpu));
        if self.has_host_tier {
            uncached -= (1.0 - RELOAD_WEIGHT) * f64::from(fleet.host_tokens(replica).saturating_sub(on_gpu));
        }
        let load = fleet.load(replica);
        let wanted = (load.prefill_tokens + u64::from(request.prompt_tokens)) as f64;
        let has_blocks = fleet.kv_use(replica) + wanted / self.kv_tokens as f64 <= 1.0;
        (self.cost(uncached, load, has_blocks), load.requests, replica)
    }
}

impl Routing for PrefixAware {
    /// Asking a replica is slow, so it asks the likeliest first, and then only those that could still beat the best.
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        let Self { config, most_cached, least_costs } = self;
        fleet.bound_cached_tokens(most_cached);
        let mut likeliest = (f64::INFINITY, fleet.replicas()[0]);
        least_costs.clear();
        least_costs.extend(fleet.replicas().iter().map(|&replica| {
            let uncached = most_cached.get(replica.index()).map_or(0, |most| request.prompt_tokens - most);
            let least = config.cost(uncached.into(), fleet.load(replica), true);
            if least < likeliest.0 {
                likeliest = (least, replica);
            }
            least
        }));
        let mut best = config.rank(request, fleet, likeliest.1);
        for (position, &least) in least_costs.iter().enumerate() {
            if least <= best.0
                && let replica = fleet.replicas()[position]
                && replica != likeliest.1
                && (least, fleet.load(replica).requests, replica) < best
                && let own = config.rank(request, fleet, replica)
                && own < best
            {
                best = own;
            }
        }
        best.2
    }

    fn subscription(&self) -> Subscription {
        Subscription { cache_bounds: true, ..Subscription::NONE }
    }
}
