//! Arrivals over time, and how bursty they are.
//!
//! Arrivals are counted in bins that widen as the span grows, so memory is bounded. The final bins depend only on the
//! first and the last arrival, so the order of the rows does not matter.

use std::collections::VecDeque;

use serde::Serialize;
use servesim_sim::Span;

use crate::trace::Row;

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1000 * MILLISECOND;
/// Bin widths. Each divides the next, and the last is wide enough for any span of timestamps.
const WIDTHS: [i64; 9] = [
    MILLISECOND,
    10 * MILLISECOND,
    100 * MILLISECOND,
    SECOND,
    10 * SECOND,
    60 * SECOND,
    600 * SECOND,
    3600 * SECOND,
    86_400 * SECOND,
];
/// Enough to keep seconds apart for twelve days.
const MAX_BINS: i64 = 1 << 20;
const MAX_WINDOWS: u64 = 60;
/// Fewer intervals than this say little about their variance.
const MIN_INTERVALS: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Load {
    /// Over the whole span.
    pub requests_per_s: f64,
    /// The width of each of `windows`, which divide the span equally.
    pub window_s: f64,
    pub windows: Vec<LoadWindow>,
    pub burstiness: Vec<Burstiness>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LoadWindow {
    pub requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// The arrivals in back-to-back intervals of one length.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Burstiness {
    pub interval_s: f64,
    /// In the busiest interval.
    pub peak_requests_per_s: f64,
    /// The counts' variance over their mean: 0 for even arrivals, 1 for Poisson ones.
    pub dispersion: f64,
}

impl LoadWindow {
    fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
    }
}

#[derive(Default)]
pub struct Timeline {
    /// The earliest arrival, which is in the first bin, and the latest, which is in the last.
    extent: Option<(i64, i64)>,
    /// The bins' width, as a place in `WIDTHS`.
    level: usize,
    bins: VecDeque<LoadWindow>,
}

impl Timeline {
    pub fn add(&mut self, arrival: i64, row: &Row) {
        let (old_first, old_last) = self.extent.unwrap_or((arrival, arrival));
        let (first, last) = (old_first.min(arrival), old_last.max(arrival));
        self.extent = Some((first, last));
        while last - first >= WIDTHS[self.level].saturating_mul(MAX_BINS - 1) && self.level + 1 < WIDTHS.len() {
            self.widen(old_first);
        }
        let width = WIDTHS[self.level];
        if first < old_first {
            (first / width..old_first / width).for_each(|_| self.bins.push_front(LoadWindow::default()));
        }
        let place = (arrival / width - first / width) as usize;
        if place >= self.bins.len() {
            self.bins.resize(place + 1, LoadWindow::default());
        }
        self.bins[place].add(&LoadWindow {
            requests: 1,
            input_tokens: row.input_tokens.into(),
            output_tokens: row.output_tokens.into(),
        });
    }

    /// `first` is the earliest arrival in the bins.
    fn widen(&mut self, first: i64) {
        let (narrow, wide) = (WIDTHS[self.level], WIDTHS[self.level + 1]);
        let (lead, ratio) = ((first % wide / narrow) as usize, (wide / narrow) as usize);
        let mut merged = vec![LoadWindow::default(); (lead + self.bins.len()).div_ceil(ratio)];
        (lead..).zip(&self.bins).for_each(|(place, bin)| merged[place / ratio].add(bin));
        (self.bins, self.level) = (merged.into(), self.level + 1);
    }

    pub fn span(&self) -> Option<Span> {
        self.extent.map(|(first, last)| Span((last - first) as u64))
    }

    pub fn load(mut self) -> Option<Load> {
        let span = self.span().filter(|&span| span > Span::ZERO)?.seconds();
        let (width, bins) = (WIDTHS[self.level], &*self.bins.make_contiguous());
        let requests: u64 = bins.iter().map(|bin| bin.requests).sum();
        let mut windows = vec![LoadWindow::default(); MAX_WINDOWS.min(requests).min(bins.len() as u64) as usize];
        let count = windows.len();
        bins.iter().enumerate().for_each(|(place, bin)| windows[place * count / bins.len()].add(bin));
        let intervals = WIDTHS.into_iter().filter(|&interval| interval >= width.max(SECOND));
        Some(Load {
            requests_per_s: requests as f64 / span,
            window_s: span / count as f64,
            windows,
            burstiness: intervals.filter_map(|interval| burstiness(bins, width, interval)).collect(),
        })
    }
}

fn burstiness(bins: &[LoadWindow], width: i64, interval: i64) -> Option<Burstiness> {
    let size = (interval / width) as usize;
    let requests = |bins: &[LoadWindow]| bins.iter().map(|bin| u128::from(bin.requests)).sum::<u128>();
    // A partial last interval counts for the peak, but not for the variance, where it would look like a quiet one.
    let whole = bins.chunks_exact(size);
    let count = Some(whole.len()).filter(|&count| count >= MIN_INTERVALS)? as u128;
    let (sum, squares) = whole.map(requests).fold((0, 0), |(sum, squares), n| (sum + n, squares + n * n));
    let interval_s = Span(interval as u64).seconds();
    Some(Burstiness {
        interval_s,
        peak_requests_per_s: bins.chunks(size).map(requests).max()? as f64 / interval_s,
        dispersion: (count * squares - sum * sum) as f64 / ((count - 1) * sum) as f64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline(arrivals: impl IntoIterator<Item = i64>) -> Timeline {
        let mut timeline = Timeline::default();
        let row = Row { input_tokens: 3, output_tokens: 2, ..Row::default() };
        arrivals.into_iter().for_each(|arrival| timeline.add(arrival, &row));
        timeline
    }

    /// Arrivals at ten a second, with exponential gaps.
    fn poisson(count: u64) -> Vec<i64> {
        let uniform = |n: u64| (xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()) as f64 + 1.0) / u64::MAX as f64;
        let mut now = 1_700_000_000 * SECOND + 123_456_789;
        let next = |n| {
            now += (-libm::log(uniform(n)) * 1e8) as i64;
            now
        };
        (0..count).map(next).collect()
    }

    #[test]
    fn dispersion_tells_even_from_poisson_from_clumped() {
        let each_second = |timeline: Timeline| timeline.load().unwrap().burstiness.swap_remove(0);
        let even = each_second(timeline((0..1000).map(|n| n * SECOND / 10)));
        assert_eq!(even, Burstiness { interval_s: 1.0, peak_requests_per_s: 10.0, dispersion: 0.0 });
        assert!((each_second(timeline(poisson(20_000))).dispersion - 1.0).abs() < 0.1);
        // Twenty requests every other second: a mean of 10 and a variance of 100.
        let clumped = each_second(timeline((0..2020).map(|n| n / 20 * 2 * SECOND)));
        assert!((clumped.dispersion - 10.0).abs() < 0.1 && clumped.peak_requests_per_s == 20.0);
    }

    #[test]
    fn the_order_of_rows_changes_nothing_and_no_request_is_lost() {
        let arrivals = poisson(12_000);
        let load = timeline(arrivals.clone()).load().unwrap();
        assert_eq!(load, timeline(arrivals.iter().rev().copied()).load().unwrap());
        assert_eq!(load, timeline((0..12_000).map(|n| arrivals[(n * 7001 + 5000) % 12_000])).load().unwrap());
        let mut sum = LoadWindow::default();
        load.windows.iter().for_each(|window| sum.add(window));
        assert_eq!(sum, LoadWindow { requests: 12_000, input_tokens: 36_000, output_tokens: 24_000 });
    }

    #[test]
    fn any_span_fits_the_bins() {
        let timeline = timeline([i64::MAX / 2, i64::MAX, 0]);
        assert!(timeline.bins.len() as i64 <= MAX_BINS);
        assert_eq!(timeline.load().unwrap().windows.iter().map(|window| window.requests).sum::<u64>(), 3);
    }
}
