//! When a bound came closest to its limit, or went furthest past it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use servesim_scenarios::Run;
use servesim_sim::Span;

use super::BoundCheck;
use super::bound::Measure;
use crate::text::clock;

/// Where no setting gives a width, windows contain this many requests on average, so that a p99 means something.
const REQUESTS_PER_WINDOW: u64 = 100;
/// The widths that such windows may have, as multiples of the grid's.
const ROUND_MULTIPLES: [usize; 8] = [1, 2, 4, 6, 12, 24, 60, 200];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub start_s: f64,
    pub width_s: f64,
}

/// The window in which a bound's value was highest relative to its limit, and that bound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorstWindow {
    #[serde(flatten)]
    pub period: Period,
    #[serde(flatten)]
    pub check: BoundCheck,
    /// What happened then, as in `after replica 0 failed at 1:40:00`. None if nothing stands out.
    pub cause: Option<String>,
}

impl Period {
    pub(super) fn of(run: &Run, windows: &Range<usize>) -> Self {
        let width = run.windows.grid.width;
        Self { start_s: (width * windows.start as u64).seconds(), width_s: (width * windows.len() as u64).seconds() }
    }

    /// `from 1:40:00 to 1:41:00`.
    pub fn describe(self) -> String {
        format!("from {} to {}", clock(self.start_s * 1e3), clock((self.start_s + self.width_s) * 1e3))
    }
}

impl WorstWindow {
    /// `ttft_p99 8.04 s > 2.00 s from 1:40:00 to 1:41:00, after replica 0 failed at 1:40:00`.
    pub fn describe(&self) -> String {
        let cause: String = self.cause.iter().map(|cause| format!(", {cause}")).collect();
        format!("{} {}{cause}", self.check.describe(), self.period.describe())
    }
}

/// The windows in which an SLO of this `width` is judged, as ranges of the grid's. The window of the last arrival
/// extends to the run's end, because only the longest answers are left after it.
pub(super) fn windows(run: &Run, width: Option<Span>) -> Vec<Range<usize>> {
    let (grid, arrived) = (&run.windows.grid, run.last_reading().flow.arrived);
    let loaded = run.readings.partition_point(|reading| reading.flow.arrived < arrived).clamp(1, grid.windows());
    let enough =
        || ROUND_MULTIPLES.into_iter().find(|own| arrived * *own as u64 >= REQUESTS_PER_WINDOW * loaded as u64);
    let length = match width.or(run.scenario.spec.window) {
        Some(width) => ((width.0 / grid.width.0) as usize).max(1),
        None => enough().unwrap_or(loaded),
    };
    let edges: Vec<_> = (0..loaded).step_by(length).chain([grid.windows()]).collect();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The highest value in any of the `windows`, and the first that has it.
pub(super) fn highest(
    run: &Run,
    measure: &Measure,
    bands: &[usize],
    windows: &[Range<usize>],
) -> Option<(f64, Range<usize>)> {
    let values = windows.iter().rev().filter_map(|own| Some((measure.during(run, bands, own)?, own.clone())));
    values.max_by(|a, b| a.0.total_cmp(&b.0))
}
