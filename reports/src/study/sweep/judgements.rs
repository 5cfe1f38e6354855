//! The verdict on each cell of a sweep, for its table, its terminal and its page alike.

use super::{Sweep, SweepCell};
use crate::Summary;
use crate::summary::Judgement;

impl Sweep {
    /// One for each cell. None for a cell that could not run.
    pub fn judgements(&self) -> Vec<Option<Judgement>> {
        let runs = || self.cells.iter().filter_map(SweepCell::summary);
        let widest = |limit: usize| runs().map(|run| length_limits(run)[limit]).max().unwrap_or(0);
        let widest = [widest(0), widest(1)];
        let least_cut = runs().map(|run| run.traffic.requests.truncated_share()).fold(1.0, f64::min);
        let judge = |run: &Summary| {
            let allowed = run.traffic.slo.checks.iter().filter(|check| !check.is_latency()).map(|check| check.limit);
            let cuts_more = run.traffic.requests.truncated_share() > least_cut + allowed.fold(0.0, f64::max);
            match run.judgement() {
                Judgement::Holds if cuts_more && length_limits(run) != widest => Judgement::CutsShort,
                own => own,
            }
        };
        self.cells.iter().map(|cell| cell.summary().map(judge)).collect()
    }

    /// How many cells meet the SLO.
    pub fn holding(&self) -> usize {
        self.judgements().into_iter().filter(|judgement| *judgement == Some(Judgement::Holds)).count()
    }
}

/// The length limits on a whole sequence, and on an answer.
fn length_limits(run: &Summary) -> [u32; 2] {
    let (serve, prefill) = (&run.deployment.serve.engine, &run.deployment.prefill);
    [
        prefill.iter().map(|pool| pool.engine.max_model_len).fold(serve.max_model_len, u32::min),
        serve.override_generation_config.map_or(u32::MAX, |config| config.max_new_tokens),
    ]
}
