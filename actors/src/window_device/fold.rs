//! The CPU path, which is also the reference for the CUDA kernel, and the result that both produce.

use std::ops::Range;

use servesim_sim::SimTime;

use super::grid::{Cell, Entity, Grid, OpenGrid};
use super::latency::{Latency, OpenHistogram, bin_of, bin_width};
use super::layout::{Layout, METRICS, row_of};
use super::profile::place_of;
use crate::protocol::{Bands, Metric, TraceEvent};

/// Folds events on the calling thread.
pub struct Fold {
    pub(super) grid: OpenGrid,
    /// One for each of the bands' rows.
    pub(super) histograms: Vec<OpenHistogram>,
}

impl Fold {
    pub fn new(layout: Layout) -> Self {
        layout.assert_valid();
        let histograms = (0..layout.bands * METRICS).map(|_| OpenHistogram::new()).collect();
        Self { grid: OpenGrid::new(layout), histograms }
    }

    pub fn add(&mut self, mut events: &[TraceEvent]) {
        while let [first, rest @ ..] = events {
            events = if first.weight == 0 { rest } else { self.add_window(first.at, events) };
        }
    }

    /// Adds the leading events that are in the same window as the time `at`, and returns the others.
    fn add_window<'a>(&mut self, at: u64, mut events: &'a [TraceEvent]) -> &'a [TraceEvent] {
        let (window, width) = (self.grid.reach(SimTime(at)), self.grid.width().0);
        let times = Interval::new(window as u64 * width, width);
        let (histograms, (cells, profile)) = (&mut self.histograms[..], self.grid.open(window));
        let first_replica_row = histograms.len();
        // `times` never contains the very last instant, which `at` may be.
        while let [first, rest @ ..] = events
            && (times.contains(first.at) || first.at == at)
        {
            events = rest;
            let (row, weight) = (row_of(first.band.into(), first.metric), u64::from(first.weight));
            let cell = match first.value {
                _ if weight == 0 => continue,
                TraceEvent::ERROR => Cell { events: weight, errors: weight, latency_sum: 0 },
                value => {
                    let (Streak { length, sum, max }, histogram) =
                        (Streak::take(first, &mut events, times), &mut histograms[row]);
                    histogram.count(bin_of(value), length * weight);
                    histogram.raise_max(max);
                    profile.add(place_of(row, value), length * weight);
                    Cell { events: length * weight, errors: 0, latency_sum: sum * u128::from(weight) }
                }
            };
            cells.add(row, cell);
            if first.replica != TraceEvent::NO_REPLICA {
                cells.add(first_replica_row + row_of(first.replica.into(), first.metric), cell);
            }
        }
        events
    }

    /// No event may be later than `end`.
    pub fn finish(self, end: SimTime) -> Windows {
        let grid = self.grid.finish(end);
        let latencies = self.histograms.iter().enumerate().map(|(row, histogram)| {
            histogram.finish(grid.row(Entity::Band(row / METRICS), Metric::ALL[row % METRICS]).iter().sum())
        });
        let workloads = (0..grid.bands()).map(|band| band..band + 1).collect();
        Windows { latencies: latencies.collect(), workloads, grid }
    }
}

/// A range that takes one comparison to test.
#[derive(Clone, Copy)]
struct Interval {
    start: u64,
    length: u64,
}

impl Interval {
    /// It stops short of `u64::MAX`, so it never contains [`TraceEvent::ERROR`].
    #[inline]
    fn new(start: u64, length: u64) -> Self {
        Self { start, length: length.min(u64::MAX - start) }
    }

    #[inline]
    fn contains(self, value: u64) -> bool {
        value.wrapping_sub(self.start) < self.length
    }
}

/// Consecutive events of one weight that share their cells and their bin. A stretch of decode steps gives dozens, each
/// a little slower than the last, and summing them in registers is several times faster than counting each.
struct Streak {
    length: u64,
    sum: u128,
    max: u64,
}

impl Streak {
    /// Takes from `rest` the events that continue the streak of `first`, whose window spans `times`.
    #[inline]
    fn take(first: &TraceEvent, rest: &mut &[TraceEvent], times: Interval) -> Self {
        let mut streak = Self { length: 1, sum: first.value.into(), max: first.value };
        if rest.first().is_none_or(|next| source(next) != source(first)) {
            return streak;
        }
        let bin_width = bin_width(first.value);
        let values = Interval::new(first.value & !(bin_width - 1), bin_width);
        while let [next, later @ ..] = *rest
            && source(next) == source(first)
            && values.contains(next.value)
            && times.contains(next.at)
        {
            streak.length += 1;
            streak.sum += u128::from(next.value);
            streak.max = streak.max.max(next.value);
            *rest = later;
        }
        streak
    }
}

/// All of an event but its time and its value, as one word.
#[inline]
fn source(&TraceEvent { weight, replica, band, metric, .. }: &TraceEvent) -> u64 {
    u64::from(weight) | u64::from(replica) << 32 | u64::from(band) << 48 | (metric as u64) << 56
}

/// The grid and the histograms of a run's events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Windows {
    pub grid: Grid,
    latencies: Vec<Latency>,
    /// Each workload's bands.
    workloads: Vec<Range<usize>>,
}

impl Windows {
    /// Sets which bands belong to each workload. By default each band is a workload.
    pub fn of_bands(self, bands: &Bands) -> Self {
        Self { workloads: bands.by_workload().to_vec(), ..self }
    }

    /// The bands of one workload, or of all.
    pub fn bands(&self, workload: Option<usize>) -> Vec<usize> {
        workload.map_or(0..self.grid.bands(), |workload| self.workloads[workload].clone()).collect()
    }

    /// The whole run's distribution of `metric`, for one workload or for all together.
    pub fn latency(&self, metric: Metric, workload: Option<usize>) -> Latency {
        self.pooled(metric, &self.bands(workload))
    }

    /// The whole run's distribution of `metric`, for the given bands together.
    pub fn pooled(&self, metric: Metric, bands: &[usize]) -> Latency {
        let of = |band: &usize| &self.latencies[row_of(*band, metric)];
        if let [band] = bands { of(band).clone() } else { Latency::pool(bands.iter().map(of)) }
    }

    /// The distribution of `metric` during some windows. The count and the mean are exact, and the rest is at most 1.6%
    /// too high.
    pub fn during(&self, metric: Metric, bands: &[usize], windows: &Range<usize>) -> Latency {
        let rows = bands.iter().map(|band| row_of(*band, metric));
        let ceiling = rows.clone().map(|row| self.latencies[row].max()).max().unwrap_or_default();
        let total = self.grid.total(bands.iter().copied().map(Entity::Band), metric, windows);
        Latency::of_edges(rows.flat_map(|row| self.grid.profile.bins(row, windows.clone())), total, ceiling)
    }
}
