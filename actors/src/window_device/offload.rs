//! The host's half of folding on a GPU, apart from any driver call.
//!
//! The kernel adds into a dense array of counters that cannot grow. When a batch does not fit, the counters are
//! collected into an ordinary [`Fold`] and a larger array starts from zero. Widening and finishing thus have one
//! implementation, which both back ends share.

use servesim_sim::{Error, Result, SimTime, Span};

use super::fold::{Fold, Windows};
use super::grid::Cell;
use super::latency::BINS;
use super::layout::{Layout, METRICS, row_of};
use super::profile::{COARSE_BINS, place_of};
use crate::protocol::TraceEvent;

/// Events, errors, and the latency sum in three 32-bit digits.
const CELL_COUNTERS: usize = 5;
/// An event adds under 2^32 to a counter, so this many cannot overflow one.
const EVENT_LIMIT: usize = u32::MAX as usize;
/// 8 GiB of counters. The kernel numbers them in 32 bits.
const COUNTER_LIMIT: usize = 1 << 30;
/// 32 MiB of counters for the coarse bins of the latest windows. The host counts the bins of older events.
const PROFILE_COUNTERS: usize = 1 << 22;

/// What an array of counters has room for. It contains the maximum of each of the bands' rows, then the bins of each,
/// then for each window the cell of every row, then for each profiled window the coarse bins of the bands' rows. The
/// kernel reads this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Shape {
    width: u64,
    windows: u64,
    first_profiled: u64,
    profiled: u64,
    bands: u32,
    replicas: u32,
}

impl Shape {
    /// Room for `layout` until `time`, and a little longer.
    pub fn new(layout: Layout, time: SimTime) -> Result<Self> {
        layout.assert_valid();
        Self::with_replicas(layout, time, layout.replicas)
    }

    /// Windows and later replicas are reserved in powers of two, so that a run changes shape a few dozen times at most.
    fn with_replicas(layout: Layout, time: SimTime, replicas: usize) -> Result<Self> {
        let Span(width) = layout.width_at(time);
        let (latest, most) = (time.0 / width, layout.most_windows(Span(width)));
        let windows = (latest + 1).next_power_of_two().clamp(Layout::AUTOMATIC_WINDOWS, most);
        let profiled = ((PROFILE_COUNTERS / (layout.bands * METRICS * COARSE_BINS)) as u64).clamp(2, windows);
        // The profiled windows advance by half their number, so that a slightly late event still finds its window.
        let half = profiled / 2;
        let first_profiled = if profiled == windows { 0 } else { (latest / half).saturating_sub(1) * half };
        let replicas = if replicas <= layout.replicas { layout.replicas } else { replicas.next_power_of_two() };
        let shape =
            Self { width, windows, first_profiled, profiled, bands: layout.bands as u32, replicas: replicas as u32 };
        if shape.counters() > COUNTER_LIMIT {
            return Err(Error::new("the window grid needs more than 8 GiB of GPU memory")
                .remedy("use a wider `window`, or --device cpu"));
        }
        Ok(shape)
    }

    pub fn counters(&self) -> usize {
        self.histograms() * (1 + BINS + self.profiled as usize * COARSE_BINS) + self.cell_counters()
    }

    fn cell_counters(&self) -> usize {
        self.windows as usize * self.rows() * CELL_COUNTERS
    }

    fn histograms(&self) -> usize {
        self.bands as usize * METRICS
    }

    fn rows(&self) -> usize {
        self.histograms() + self.replicas as usize * METRICS
    }
}

/// Something that runs the kernel on one array of counters: a GPU or, in tests, the kernel's source built for the host.
pub trait Accelerator {
    /// May return before the events are counted.
    fn add(&mut self, events: &[TraceEvent]) -> Result<()>;
    /// The counters, with every added event in them.
    fn read(&mut self) -> Result<Vec<u64>>;
    /// Replaces the counters, which have just been read, with zeros.
    fn reset(&mut self, shape: Shape) -> Result<()>;
}

/// Like [`Fold`], with the counting done by an [`Accelerator`].
pub struct Offload<A> {
    accelerator: A,
    layout: Layout,
    shape: Shape,
    collected: Fold,
    /// The latest time, and the number of replicas, that events have named.
    latest: SimTime,
    replicas: usize,
    /// The events in the accelerator's counters, and their total weight.
    events: usize,
    weight: u64,
    /// The part of that weight whose coarse bins the host has counted.
    late_weight: u64,
}

impl<A: Accelerator> Offload<A> {
    /// `open` is given the shape of the first counters.
    pub fn new(layout: Layout, open: impl FnOnce(Shape) -> Result<A>) -> Result<Self> {
        let (shape, collected) = (Shape::new(layout, SimTime::ZERO)?, Fold::new(layout));
        let accelerator = open(shape)?;
        Ok(Self {
            accelerator,
            layout,
            shape,
            collected,
            latest: SimTime::ZERO,
            replicas: 0,
            events: 0,
            weight: 0,
            late_weight: 0,
        })
    }

    pub fn add(&mut self, events: &[TraceEvent]) -> Result<()> {
        for events in events.chunks(EVENT_LIMIT) {
            let mut weight = 0;
            for event in events.iter().filter(|event| event.weight > 0) {
                self.latest = self.latest.max(SimTime(event.at));
                // NO_REPLICA wraps to a count of none.
                self.replicas = self.replicas.max(event.replica.wrapping_add(1).into());
                weight += u64::from(event.weight);
            }
            let shape = Shape::with_replicas(self.layout, self.latest, self.replicas)?;
            if shape != self.shape || self.events + events.len() > EVENT_LIMIT {
                self.collect()?;
                self.accelerator.reset(shape)?;
                self.shape = shape;
                self.collected.grid.reach(self.latest);
            }
            self.accelerator.add(events)?;
            self.events += events.len();
            self.weight += weight;
            self.profile_late(events);
        }
        Ok(())
    }

    fn profile_late(&mut self, events: &[TraceEvent]) {
        let Shape { width, first_profiled, .. } = self.shape;
        if first_profiled == 0 {
            return;
        }
        let is_sample = |event: &&TraceEvent| event.weight > 0 && event.value != TraceEvent::ERROR;
        for event in events.iter().filter(is_sample).filter(|event| event.at < first_profiled * width) {
            let place = place_of(row_of(event.band.into(), event.metric), event.value);
            self.collected.grid.open((event.at / width) as usize).1.add(place, event.weight.into());
            self.late_weight += u64::from(event.weight);
        }
    }

    /// No event may be later than `end`.
    pub fn finish(mut self, end: SimTime) -> Result<Windows> {
        self.collect()?;
        Ok(self.collected.finish(end))
    }

    fn collect(&mut self) -> Result<()> {
        if self.events == 0 {
            return Ok(());
        }
        let Fold { grid, histograms } = &mut self.collected;
        assert_eq!(grid.width().0, self.shape.width, "the grid widens only between two arrays of counters");
        let counters = self.accelerator.read()?;
        let (maxima, rest) = counters.split_at(histograms.len());
        let (bins, rest) = rest.split_at(histograms.len() * BINS);
        let (cells, coarse_bins) = rest.split_at(self.shape.cell_counters());

        let mut in_profile_or_errors = std::mem::take(&mut self.late_weight);
        for (window, bins) in
            (self.shape.first_profiled as usize..).zip(coarse_bins.chunks(histograms.len() * COARSE_BINS))
        {
            for (place, &count) in (0..).zip(bins).filter(|(_, count)| **count > 0) {
                grid.open(window).1.add(place, count);
                in_profile_or_errors += count;
            }
        }

        let (mut in_cells, mut in_bins_or_errors) = (0, 0);
        for ((histogram, &max), bins) in histograms.iter_mut().zip(maxima).zip(bins.chunks(BINS)) {
            histogram.raise_max(max);
            for (bin, &count) in bins.iter().enumerate().filter(|(_, count)| **count > 0) {
                histogram.count(bin, count);
                in_bins_or_errors += count;
            }
        }
        let cells = cells.as_chunks::<CELL_COUNTERS>().0.iter().enumerate();
        for (index, &[events, errors, low, middle, high]) in cells.filter(|(_, [events, ..])| *events > 0) {
            let (window, row) = (index / self.shape.rows(), index % self.shape.rows());
            let latency_sum = u128::from(low) + (u128::from(middle) << 32) + (u128::from(high) << 64);
            grid.open(window).0.add(row, Cell { events, errors, latency_sum });
            if row < histograms.len() {
                in_cells += events;
                in_bins_or_errors += errors;
                in_profile_or_errors += errors;
            }
        }

        let sent = std::mem::take(&mut self.weight);
        self.events = 0;
        if [in_cells, in_bins_or_errors, in_profile_or_errors] != [sent; 3] {
            let counted = format!(
                "{in_cells} in its grid, {in_bins_or_errors} in the run's histograms \
                 and {in_profile_or_errors} in the windows' histograms"
            );
            return Err(Error::new(format!("the GPU was sent {sent} samples, but counted {counted}"))
                .remedy("use --device cpu, and report this as a bug"));
        }
        Ok(())
    }
}
