//! The replica with the smallest share of its KV pool in use. Queued requests use no blocks, so it doesn't see them.

use super::interface::{FleetView, Reads, Routing, Subscription, cheapest};
use crate::protocol::{ReplicaId, RequestView};

pub struct LeastKv;

impl Routing for LeastKv {
    fn pick(&mut self, _: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        cheapest(fleet, |fleet, replica| fleet.kv_use(replica))
    }

    fn reads(&self) -> Reads {
        Reads::KvUse
    }

    fn subscription(&self) -> Subscription {
        Subscription::NONE
    }
}
