use super::{Demand, Scaling};

/// Aims for this many queued requests per replica.
pub struct QueueDepth(pub f64);

impl Scaling for QueueDepth {
    fn replicas_for(&self, demand: Demand) -> f64 {
        demand.queued as f64 / self.0
    }
}
