//! Routes by a tree of the prompts that it has sent, unless the loads are far apart or too little of the prompt
//! matches.
//!
//! It knows nothing of evictions, queues or KV use. The real routers break ties in an arbitrary but fixed order; here
//! that is the order of the replicas' numbers. SGLang's occasional restamping of a matched node is left out.

use servesim_sim::{SimTime, Span};

use super::tree::{Segment, Tree};
use crate::policy::routing::interface::{FleetView, Reads, Routing};
use crate::protocol::{ReplicaId, RequestView};

/// Which replica gets a prompt that matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnHit {
    /// The replica that first had the text, whatever its load, as in SGLang's gateway.
    Owner,
    /// The least loaded of the replicas that have the text, as in vllm-router.
    LeastLoadedHolder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheAwareConfig {
    pub on_hit: OnHit,
    pub cache_threshold: f64,
    pub balance_abs_threshold: u32,
    pub balance_rel_threshold: f64,
    pub eviction_interval: Span,
    /// The most tokens that one replica has in the tree after an eviction.
    pub most_tokens: u64,
}

pub struct CacheAware {
    config: CacheAwareConfig,
    tree: Tree,
    /// The eviction intervals that had passed at the last pick.
    intervals: u64,
    prompt: Vec<Segment>,
}

impl CacheAware {
    pub fn new(config: CacheAwareConfig) -> Self {
        Self { config, tree: Tree::default(), intervals: 0, prompt: Vec::new() }
    }

    fn by_cache(&mut self, request: &RequestView, fleet: &dyn FleetView) -> Option<ReplicaId> {
        let loads = || fleet.replicas().iter().map(|replica| fleet.unfinished(*replica));
        let (lowest, highest) = (loads().min()?, loads().max()?);
        if highest - lowest > self.config.balance_abs_threshold
            && f64::from(highest) > f64::from(lowest) * self.config.balance_rel_threshold
        {
            return None;
        }
        let (node, matched) = self.tree.longest_match(&self.prompt)?;
        let replica = match self.config.on_hit {
            OnHit::Owner => self.tree.owner(node),
            OnHit::LeastLoadedHolder => least_loaded(self.tree.holders(node), fleet),
        };
        (f64::from(matched) / f64::from(request.prompt_tokens) > self.config.cache_threshold).then_some(replica)
    }
}

fn least_loaded(replicas: impl Iterator<Item = ReplicaId>, fleet: &dyn FleetView) -> ReplicaId {
    replicas.min_by_key(|replica| fleet.unfinished(*replica)).expect("a view has a replica, and a node a holder")
}

impl Routing for CacheAware {
    fn pick(&mut self, request: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        // Only picks grow the tree, so an eviction can wait until the next pick.
        let intervals = fleet.now().0 / self.config.eviction_interval.0;
        if std::mem::replace(&mut self.intervals, intervals) < intervals {
            self.tree.evict(self.config.most_tokens);
        }
        self.prompt.clear();
        self.prompt.extend(fleet.prompt().segments().map(|(key, tokens)| Segment { key, end: tokens.end }));
        let replica =
            self.by_cache(request, fleet).unwrap_or_else(|| least_loaded(fleet.replicas().iter().copied(), fleet));
        self.tree.insert(&self.prompt, replica);
        replica
    }

    fn reads(&self) -> Reads {
        Reads::Nothing
    }

    fn on_removal(&mut self, _: SimTime, replica: ReplicaId) {
        self.tree.forget(replica);
    }
}
