//! vLLM's `priority`: the most urgent is admitted first and the least urgent preempted first, then by arrival.

use super::interface::{Place, Queueing, Standing, Victim};
use crate::protocol::RequestView;

pub struct Priority;

impl Queueing for Priority {
    fn place(&self, request: &RequestView, standing: Standing) -> Place {
        (i64::from(request.priority), standing.arrival as i64)
    }

    fn victim(&self) -> Victim {
        Victim::LeastUrgent
    }
}
