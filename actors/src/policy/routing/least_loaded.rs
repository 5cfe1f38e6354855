use super::{FleetView, Reads, ReplicaId, RequestView, Routing};

/// The replica with the fewest unfinished requests.
pub struct LeastLoaded;

impl Routing for LeastLoaded {
    fn pick(&mut self, _: &RequestView, fleet: &mut dyn FleetView) -> ReplicaId {
        fleet.least_loaded()
    }

    fn reads(&self) -> Reads {
        Reads::RequestCounts
    }
}
