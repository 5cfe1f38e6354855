//! One pool, as its autoscaler reads it.

use crate::fleet::Observation;
use crate::policy::scaling::Demand;
use crate::protocol::{Context, Metrics, ReplicaId};
use crate::replica::Replicas;

pub struct Observed<'a> {
    pub up: &'a [ReplicaId],
    /// The usable blocks of one replica.
    pub usable_blocks: u32,
    /// `gateway_queue` counts the requests in the gateway, and `backlog` all requests that no replica has started.
    pub gateway_queue: u64,
    pub backlog: u64,
    pub is_stalled: bool,
    pub replicas: &'a mut Replicas,
    pub context: &'a mut Context,
}

impl Observation for Observed<'_> {
    fn demand(&mut self) -> Demand {
        let used: u64 = self.up.iter().map(|own| u64::from(self.replicas.used_blocks(*own, self.context))).sum();
        Demand { queued: self.backlog, kv_use: used as f64 / f64::from(self.usable_blocks) }
    }

    fn scrape(&mut self, replica: ReplicaId) -> Metrics {
        self.replicas.metrics(replica, self.context.now(), self.context)
    }

    fn gateway_queue(&self) -> u64 {
        self.gateway_queue
    }

    fn is_stalled(&self) -> bool {
        self.is_stalled
    }
}
