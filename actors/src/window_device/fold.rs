//! The CPU path, which is also the reference for the CUDA kernel, and the result that both produce.

use servesim_sim::SimTime;

use super::grid::{Cell, Entity, Grid, OpenGrid};
use super::latency::{Latency, OpenHistogram, bin_of};
use super::layout::{Layout, METRICS, row_of};
use crate::trace_event::{Metric, TraceEvent};

/// Folds events on the calling thread.
pub struct Fold {
    pub(super) grid: OpenGrid,
    /// One for each of the workloads' rows.
    pub(super) histograms: Vec<OpenHistogram>,
}

impl Fold {
    pub fn new(layout: Layout) -> Self {
        layout.assert_valid();
        let histograms = (0..layout.workloads * METRICS).map(|_| OpenHistogram::new()).collect();
        Self { grid: OpenGrid::new(layout), histograms }
    }

    pub fn add(&mut self, events: &[TraceEvent]) {
        let Self { grid, histograms } = self;
        let workloads = histograms.len() / METRICS;
        // Most events fall in the same window as the one before, which saves them a division.
        let (mut window, mut start, mut width) = (0, 0, 0);
        for event in events.iter().filter(|event| event.weight > 0) {
            if event.at < start || event.at - start >= width {
                window = grid.reach(SimTime(event.at));
                width = grid.width().0;
                start = window as u64 * width;
            }
            let weight = u64::from(event.weight);
            let row = row_of(event.workload.into(), event.metric);
            let histogram = &mut histograms[row];
            let mut count = |cell| {
                grid.add(row, window, cell);
                if event.replica != TraceEvent::NO_REPLICA {
                    grid.add(row_of(workloads + usize::from(event.replica), event.metric), window, cell);
                }
            };
            if event.value == TraceEvent::ERROR {
                count(Cell { events: weight, errors: weight, latency_sum: 0 });
            } else {
                count(Cell { events: weight, errors: 0, latency_sum: u128::from(event.value) * u128::from(weight) });
                histogram.count(bin_of(event.value), weight);
                histogram.raise_max(event.value);
            }
        }
    }

    /// No event may be later than `end`.
    pub fn finish(self, end: SimTime) -> Windows {
        let grid = self.grid.finish(end);
        let latencies = self.histograms.iter().enumerate().map(|(row, histogram)| {
            histogram.finish(grid.row(Entity::Workload(row / METRICS), Metric::ALL[row % METRICS]).iter().sum())
        });
        Windows { latencies: latencies.collect(), grid }
    }
}

/// What a run's events come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Windows {
    pub grid: Grid,
    latencies: Vec<Latency>,
}

impl Windows {
    /// The whole run's distribution of `metric`, for one workload or for all together.
    pub fn latency(&self, metric: Metric, workload: Option<usize>) -> Latency {
        let of = |workload| &self.latencies[row_of(workload, metric)];
        match (workload, self.grid.workloads()) {
            (Some(workload), _) => of(workload).clone(),
            (None, 1) => of(0).clone(),
            (None, workloads) => Latency::pool((0..workloads).map(of)),
        }
    }
}
