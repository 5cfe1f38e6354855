//! Latency histograms with HdrHistogram's bins at three significant digits, from a nanosecond to all of `u64`.
//!
//! The bins are counted here rather than by the hdrhistogram crate, whose table is dense from zero: in nanoseconds,
//! most of it would be cleared and scanned for nothing in every run.

use hdrhistogram::Histogram;
use servesim_sim::Span;

use super::bins::{bin_at, dropped_bits, merge_repeats, top_at};
use super::grid::Cell;

const SIGNIFICANT_DIGITS: u8 = 3;
/// Each doubling of the value has 2^10 bins, the first power of two that gives three digits.
const OCTAVE_BITS: u32 = 10;
pub(super) const BINS: usize = bin_of(u64::MAX) + 1;
/// Bins are allocated this many at a time, when the first of them is hit.
const PAGE: usize = 256;

/// The width of the bin of `value`: a power of two, of which the bin's lowest value is a multiple.
#[inline]
pub(super) fn bin_width(value: u64) -> u64 {
    1 << dropped_bits(value, OCTAVE_BITS)
}

#[inline]
pub(super) const fn bin_of(value: u64) -> usize {
    bin_at(value, OCTAVE_BITS)
}

/// A histogram being filled.
pub(super) struct OpenHistogram {
    pages: [Option<Box<[u64; PAGE]>>; BINS / PAGE],
    max: u64,
}

impl OpenHistogram {
    pub fn new() -> Self {
        Self { pages: [const { None }; BINS / PAGE], max: 0 }
    }

    #[inline]
    pub fn count(&mut self, bin: usize, count: u64) {
        #[cold]
        fn blank_page() -> Box<[u64; PAGE]> {
            Box::new([0; PAGE])
        }
        self.pages[bin / PAGE].get_or_insert_with(blank_page)[bin % PAGE] += count;
    }

    #[inline]
    pub fn raise_max(&mut self, value: u64) {
        if value > self.max {
            self.max = value;
        }
    }

    /// `total` is the sum of the cells that saw the same events.
    pub fn finish(&self, total: Cell) -> Latency {
        let pages = self.pages.iter().enumerate().filter_map(|(index, page)| Some((index * PAGE, page.as_deref()?)));
        let used = pages.clone().map(|(_, page)| page.iter().filter(|&&count| count > 0).count()).sum();
        // Every bin is written and only a used one is kept, because the CPU could not predict a branch on that.
        let (mut bins, mut counts, mut kept) = (vec![0; used + 1], vec![0; used + 1], 0);
        for (first, page) in pages {
            for (offset, &count) in page.iter().enumerate() {
                (bins[kept], counts[kept]) = ((first + offset) as u16, count);
                kept += usize::from(count > 0);
            }
        }
        bins.truncate(used);
        counts.truncate(used);
        Latency { bins, counts, count: total.events - total.errors, sum: total.latency_sum, max: Span(self.max) }
    }
}

/// The distribution of one metric, errors left out. The count, mean and maximum are exact.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    /// The bins that are not empty, ascending, and beside them their counts.
    bins: Vec<u16>,
    counts: Vec<u64>,
    count: u64,
    sum: u128,
    max: Span,
}

impl Latency {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Zero when empty.
    pub fn mean_ms(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64 / 1e6
    }

    pub fn max(&self) -> Span {
        self.max
    }

    /// The upper edge of the bin that contains the sample of rank `ceil(q * count)`: at most 0.1% above that sample,
    /// and never above the maximum. Zero when empty.
    pub fn quantile(&self, q: f64) -> Span {
        self.at_rank((q * self.count as f64).ceil() as u64)
    }

    /// Like [`Self::quantile`], for the sample of this rank, counted from 1.
    pub fn at_rank(&self, rank: u64) -> Span {
        let mut seen = 0;
        let reached = self.bins().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map_or(self.max, |(edge, _)| edge)
    }

    /// The upper edge and count of each bin that is not empty, ascending. The last edge is the maximum.
    pub fn bins(&self) -> impl Iterator<Item = (Span, u64)> + Clone {
        self.bins.iter().zip(&self.counts).map(|(&bin, &count)| (Span(top_at(bin, OCTAVE_BITS)).min(self.max), count))
    }

    /// The same bins, in nanoseconds.
    pub fn histogram(&self) -> Histogram<u64> {
        let mut histogram = Histogram::new_with_max(self.max.0.max(2), SIGNIFICANT_DIGITS).expect("valid bounds");
        for (edge, count) in self.bins() {
            histogram.record_n(edge.0, count).expect("no edge is above the maximum");
        }
        histogram
    }

    /// The distribution of samples at these upper edges, none above `ceiling`. `total` is the sum of their cells.
    pub(super) fn of_edges(edges: impl Iterator<Item = (u64, u64)>, total: Cell, ceiling: Span) -> Self {
        let mut list: Vec<_> = edges.map(|(edge, count)| (bin_of(edge) as u16, count)).collect();
        merge_repeats(&mut list);
        let max = list.last().map_or(Span::ZERO, |(bin, _)| Span(top_at(*bin, OCTAVE_BITS)).min(ceiling));
        let (bins, counts) = list.into_iter().unzip();
        Self { bins, counts, count: total.events - total.errors, sum: total.latency_sum, max }
    }

    /// The samples of all the `parts` together.
    pub(super) fn pool<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let (mut pooled, mut total) = (OpenHistogram::new(), Cell::default());
        for part in parts {
            part.bins.iter().zip(&part.counts).for_each(|(&bin, &count)| pooled.count(bin.into(), count));
            pooled.raise_max(part.max.0);
            total += Cell { events: part.count, errors: 0, latency_sum: part.sum };
        }
        pooled.finish(total)
    }
}
