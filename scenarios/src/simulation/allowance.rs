//! Giving up on a run as soon as it cannot meet its target.

use servesim_actors::protocol::{Metric, TraceEvent};
use servesim_sim::Span;

/// How many bad samples a run may have.
#[derive(Clone, Debug)]
pub struct Allowance {
    /// A metric and its bound; or None for requests that are rejected or aborted.
    pub above: Option<(Metric, Span)>,
    /// By band, whether its samples count.
    pub bands: Vec<bool>,
    pub samples: u64,
}

impl Allowance {
    /// Subtracts a batch's bad samples from the allowance. False once the allowance is exceeded.
    pub(super) fn covers(&mut self, events: &[TraceEvent]) -> bool {
        let bad = |event: &&TraceEvent| {
            let failed = event.value == TraceEvent::ERROR;
            self.above.map_or(failed, |(metric, bound)| event.value > bound.0 && event.metric == metric && !failed)
                && self.bands[usize::from(event.band)]
        };
        let spent: u64 = events.iter().filter(bad).map(|event| u64::from(event.weight)).sum();
        self.samples.checked_sub(spent).map(|left| self.samples = left).is_some()
    }
}
