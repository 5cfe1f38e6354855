//! The measured value of one of an SLO's bounds, over the whole run or in some windows.
//!
//! A request that timed out counts as infinitely slow, so that no bound is met by giving up on the slowest.

use std::ops::Range;

use servesim_actors::protocol::Metric;
use servesim_actors::window_device::{Entity, Latency};
use servesim_scenarios::Run;
use servesim_scenarios::spec::{Bound, Statistic};

use super::BoundCheck;

/// What a bound is about.
pub enum Measure {
    Latency(Bound),
    FailedShare,
}

impl Measure {
    /// In milliseconds, or a share. None if the `bands` have no request in those windows.
    pub fn during(&self, run: &Run, bands: &[usize], windows: &Range<usize>) -> Option<f64> {
        match self {
            Self::Latency(bound) => {
                value(run, bound, &run.windows.during(bound.metric, bands, windows), bands, windows)
            }
            Self::FailedShare => {
                let ends = run.windows.grid.total(bands.iter().copied().map(Entity::Band), Metric::E2e, windows);
                (ends.events > 0).then(|| ends.errors as f64 / ends.events as f64)
            }
        }
    }
}

/// In milliseconds. None with neither a sample nor a timeout.
pub fn over_the_run(run: &Run, bound: &Bound, bands: &[usize]) -> Option<f64> {
    value(run, bound, &run.windows.pooled(bound.metric, bands), bands, &(0..run.windows.grid.windows()))
}

/// In milliseconds, ignoring timeouts.
pub fn statistic_of(latency: &Latency, statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Mean => latency.mean_ms(),
        Statistic::Percentile(percent) => latency.quantile(percent / 100.0).millis(),
        Statistic::Max => latency.max().millis(),
    }
}

fn value(run: &Run, bound: &Bound, latency: &Latency, bands: &[usize], windows: &Range<usize>) -> Option<f64> {
    let timed_out = |band: &usize| {
        let by = |edge: usize| run.readings[edge].timeouts.get(*band).map_or(0, |own| own.missing_from(bound.metric));
        by(windows.end) - by(windows.start)
    };
    let (answered, missing) = (latency.count(), bands.iter().map(timed_out).sum::<u64>());
    if missing == 0 {
        return (answered > 0).then(|| statistic_of(latency, bound.statistic));
    }
    let value = match bound.statistic {
        Statistic::Percentile(percent) => {
            let rank = (percent / 100.0 * (answered + missing) as f64).ceil() as u64;
            (rank <= answered).then(|| latency.at_rank(rank).millis())
        }
        // One timeout would make any mean infinite, so each counts for as long as its client waited.
        Statistic::Mean if answered > 0 => {
            let timeout = |band: &usize| {
                let workload = run.scenario.bands.by_workload().partition_point(|own| own.end <= *band);
                run.scenario.workloads[workload].client.timeout.unwrap_or_default().millis()
            };
            let waited: f64 = bands.iter().map(|band| timed_out(band) as f64 * timeout(band)).sum();
            Some((latency.mean_ms() * answered as f64 + waited) / (answered + missing) as f64)
        }
        Statistic::Mean | Statistic::Max => None,
    };
    Some(value.unwrap_or(BoundCheck::NEVER))
}
