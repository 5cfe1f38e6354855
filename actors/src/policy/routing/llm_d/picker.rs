//! Each scorer gives every replica a score from 0 to 1, and the highest weighted sum wins.
//!
//! The picker knows the prompts that it sent, but not what was evicted, and it doesn't add its own sends to the metrics
//! that it polls. Its flow control, and its other scorers and filters, are left out.

use std::ops::Range;

use servesim_sim::{SimTime, Span, Stream};

use super::index::Index;
use crate::policy::routing::draw;
use crate::policy::routing::interface::{FleetView, Polled, Reads, Routing, Subscription};
use crate::protocol::content::chain;
use crate::protocol::{ReplicaId, RequestView};

/// A scorer that is off has the weight 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LlmDConfig {
    pub prefix_weight: f64,
    pub queue_weight: f64,
    pub kv_weight: f64,
    pub active_request_weight: f64,
    pub refresh_interval: Span,
    /// The picker's own blocks: their tokens, how many it remembers for a replica, and how many of a prompt it sees.
    pub block_size: u32,
    pub capacity: u32,
    pub most_blocks: u32,
    pub queue_threshold: f64,
    pub kv_threshold: f64,
}

pub struct LlmD {
    config: LlmDConfig,
    ties: Stream,
    index: Index,
    /// Buffers for the current pick: the prompt's blocks, and each replica's metrics and negated score.
    blocks: Vec<(u64, Range<u32>)>,
    polled: Vec<Polled>,
    costs: Vec<f64>,
}

impl LlmD {
    pub fn new(config: LlmDConfig, ties: Stream) -> Self {
        let (blocks, polled, costs) = Default::default();
        Self { config, ties, index: Index::new(config.capacity), blocks, polled, costs }
    }

    fn poll(&mut self, fleet: &mut dyn FleetView) {
        self.polled.clear();
        self.polled.extend((0..fleet.replicas().len()).map(|position| fleet.polled(fleet.replicas()[position])));
    }

    fn add_scores(&mut self, weight: f64, scores: impl Iterator<Item = f64>) {
        self.costs.iter_mut().zip(scores).for_each(|(cost, score)| *cost -= weight * score);
    }

    fn score_prefixes(&mut self, request: &RequestView, fleet: &dyn FleetView) {
        let LlmDConfig { block_size, most_blocks, prefix_weight, .. } = self.config;
        let tokens = request.prompt_tokens.min(most_blocks * block_size);
        let (prompt, all) = (fleet.prompt().cut_to(tokens), tokens.div_ceil(block_size));
        self.blocks.extend(prompt.blocks(block_size));
        // A last, partial block matches only a prompt that ends at the same token.
        let last = prompt.segments().last().filter(|_| !tokens.is_multiple_of(block_size));
        self.blocks.extend(last.map(|(key, _)| (chain(key, tokens.into()), all - 1..all)));

        let matched = self.index.matches(&self.blocks);
        for (cost, replica) in self.costs.iter_mut().zip(fleet.replicas()) {
            let own = matched.get(replica.index()).copied().unwrap_or(0);
            *cost -= prefix_weight * (f64::from(own) / f64::from(all.max(1)));
        }
    }

    fn score_metrics(&mut self, fleet: &mut dyn FleetView) {
        self.poll(fleet);
        let (polled, LlmDConfig { queue_weight, kv_weight, .. }) = (std::mem::take(&mut self.polled), self.config);
        let waiting = || polled.iter().map(|own| own.waiting);
        let (shortest, longest) = (waiting().min().unwrap_or(0), waiting().max().unwrap_or(0));
        let by_queue =
            |own| if longest == shortest { 1.0 } else { f64::from(longest - own) / f64::from(longest - shortest) };
        self.add_scores(queue_weight, waiting().map(by_queue));
        self.add_scores(kv_weight, polled.iter().map(|own| 1.0 - own.kv_use));
        self.polled = polled;
    }

    fn score_active_requests(&mut self, fleet: &dyn FleetView) {
        let active = || fleet.replicas().iter().map(|replica| fleet.unfinished(*replica));
        let most = active().fold(1, u32::max);
        self.add_scores(self.config.active_request_weight, active().map(|own| f64::from(most - own) / f64::from(most)));
    }
}

impl Routing for LlmD {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        self.blocks.clear();
        self.costs.clear();
        self.costs.resize(fleet.replicas().len(), 0.0);
        if self.config.prefix_weight > 0.0 {
            self.score_prefixes(request, fleet);
        }
        self.score_metrics(fleet);
        if self.config.active_request_weight > 0.0 {
            self.score_active_requests(fleet);
        }
        let replica = fleet.replicas()[draw::lowest(&self.costs, &mut self.ties)];
        self.index.add(replica, &self.blocks);
        replica
    }

    fn reads(&self) -> Reads {
        Reads::Nothing
    }

    fn subscription(&self) -> Subscription {
        let responses = self.config.active_request_weight > 0.0;
        Subscription { responses, polls: Some(self.config.refresh_interval), ..Subscription::NONE }
    }

    /// A saturated pool sheds the requests that are less urgent than the default. A pool with no replica is saturated.
    fn admits(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> bool {
        if request.priority <= 0 {
            return true;
        }
        self.poll(fleet);
        let LlmDConfig { queue_threshold, kv_threshold, .. } = self.config;
        let saturation = |own: &Polled| (f64::from(own.waiting) / queue_threshold).max(own.kv_use / kv_threshold);
        self.polled.iter().map(saturation).sum::<f64>() < self.polled.len() as f64
    }

    fn on_removal(&mut self, _: SimTime, replica: ReplicaId) {
        self.index.forget(replica);
    }
}
