//! Weighs the blocks that a replica would have to prefill against those that its requests would then use.
//!
//! It knows its own unfinished requests, and the caches from KV events. Left out, and off by default: routing without
//! events, credit decay, the tracking of output blocks, and the router's queue.
//!
//! In a disaggregated fleet it counts no active blocks on prefill replicas. On decode replicas it counts no prefill and
//! no cache, and assumes that no two prompts share a block.

use rustc_hash::FxHashMap;
use servesim_sim::{SimTime, Stream};

use super::active::{ActiveBlocks, Blocks};
use crate::policy::routing::draw;
use crate::policy::routing::interface::{Announced, FleetView, Reads, Routing, Subscription};
use crate::protocol::{ReplicaId, RequestView};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DynamoConfig {
    /// The engine's block size, in tokens.
    pub block_size: u32,
    /// What the pool does. Both, unless the fleet is disaggregated.
    pub prefills: bool,
    pub decodes: bool,
    pub overlap_score_credit: f64,
    pub host_cache_hit_weight: f64,
    pub prefill_load_scale: f64,
    pub decode_active_request_weight: f64,
    pub temperature: f64,
}

struct Unfinished {
    blocks: Blocks,
    /// The tokens that the request still adds to its replica's backlog.
    prefill_tokens: u32,
}

pub struct DynamoKv {
    config: DynamoConfig,
    draws: Stream,
    requests: FxHashMap<u64, Unfinished>,
    active: ActiveBlocks,
    /// For each replica, the uncached prompt tokens of its requests that have no first token yet.
    backlogs: Vec<u64>,
    costs: Vec<f64>,
}

impl DynamoKv {
    pub fn new(config: DynamoConfig, draws: Stream) -> Self {
        let (requests, active, backlogs, costs) = Default::default();
        Self { config, draws, requests, active, backlogs, costs }
    }

    /// Each replica's cost at the last pick, in the order of [`FleetView::replicas`].
    pub fn costs(&self) -> &[f64] {
        &self.costs
    }

    fn weigh(&mut self, request: &Unfinished, fleet: &mut dyn FleetView) {
        let (config, count) = (self.config, fleet.replicas().len());
        let known = self.backlogs.len().max(fleet.replicas()[count - 1].index() + 1);
        self.backlogs.resize(known, 0);
        let totals = self.active.totals_with(&request.blocks, known);
        self.costs.clear();
        self.costs.extend((0..count).map(|position| {
            let replica = fleet.replicas()[position];
            let tokens = (self.backlogs[replica.index()] + u64::from(request.prefill_tokens)) as f64;
            let credit = config.credit(fleet, replica, config.overlap_score_credit);
            config.prefill_load_scale * ((tokens - credit).max(0.0) / f64::from(config.block_size))
                + totals[replica.index()] as f64
                + config.decode_active_request_weight * f64::from(fleet.unfinished(replica))
        }));
    }
}

impl DynamoConfig {
    /// With no credit for overlap, Dynamo builds no index at all.
    pub fn indexes_caches(&self) -> bool {
        self.prefills && self.overlap_score_credit > 0.0
    }

    /// The work that the request would add to a replica with none of its prompt cached.
    fn demand(&self, request: &RequestView, fleet: &dyn FleetView) -> Unfinished {
        let blocks = match (self.prefills, self.decodes) {
            (_, false) => Blocks::new(),
            (true, true) => fleet.prompt().blocks(self.block_size).collect(),
            (false, true) => [(fleet.request(), 0..request.prompt_tokens / self.block_size)].into_iter().collect(),
        };
        Unfinished { blocks, prefill_tokens: if self.prefills { request.prompt_tokens } else { 0 } }
    }

    /// The credit for cached blocks, in tokens. Host memory counts only beyond the GPU's blocks.
    fn credit(&self, fleet: &mut dyn FleetView, replica: ReplicaId, gpu_weight: f64) -> f64 {
        let Announced { gpu, host } = if self.indexes_caches() { fleet.announced(replica) } else { return 0.0 };
        gpu_weight * f64::from(gpu) + self.host_cache_hit_weight * f64::from(host.saturating_sub(gpu))
    }
}

impl Routing for DynamoKv {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        let (config, mut own) = (self.config, self.config.demand(request, fleet));
        self.weigh(&own, fleet);
        let replica = fleet.replicas()[draw::softmax(&self.costs, config.temperature, &mut self.draws)];
        own.prefill_tokens = own.prefill_tokens.saturating_sub(config.credit(fleet, replica, 1.0).round() as u32);
        self.backlogs[replica.index()] += u64::from(own.prefill_tokens);
        self.active.add(replica, &own.blocks);
        self.requests.insert(fleet.request(), own);
        replica
    }

    fn reads(&self) -> Reads {
        Reads::Nothing
    }

    fn subscription(&self) -> Subscription {
        Subscription { kv_events: self.config.indexes_caches(), ..Subscription::RESPONSES }
    }

    fn on_first_token(&mut self, _: SimTime, request: u64, replica: ReplicaId) {
        let own = self.requests.get_mut(&request).expect("it was routed here");
        self.backlogs[replica.index()] -= u64::from(std::mem::take(&mut own.prefill_tokens));
    }

    fn on_end(&mut self, _: SimTime, request: u64, replica: ReplicaId) {
        let own = self.requests.remove(&request).expect("it was routed here");
        self.backlogs[replica.index()] -= u64::from(own.prefill_tokens);
        self.active.remove(replica, &own.blocks);
    }
}
