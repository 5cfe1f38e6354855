//! The replica with the fewest unfinished requests.

use super::{FleetView, Reads, ReplicaId, RequestView, Routing};

pub struct LeastLoaded;

impl Routing for LeastLoaded {
    fn pick(&mut self, _: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        fleet.least_loaded()
    }

    fn reads(&self) -> Reads {
        Reads::RequestCounts
    }
}
