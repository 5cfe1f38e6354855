//! The grid of (entity, window) cells: how many events and errors each saw, and the sum of their latencies.

use std::iter::Sum;
use std::ops::{AddAssign, Range};

use servesim_sim::{SimTime, Span};

use super::layout::{Layout, METRICS, row_of};
use super::profile::{OpenProfile, Profile};
use crate::protocol::Metric;

/// Whose samples a row contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entity {
    Band(usize),
    Replica(usize),
}

/// One metric of one entity during one window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    /// Errors included.
    pub events: u64,
    pub errors: u64,
    /// In nanoseconds, over the events that are not errors. In an overloaded run it can exceed 64 bits.
    pub latency_sum: u128,
}

impl Cell {
    /// The mean latency of the events that are not errors, truncated. Zero if there are none.
    pub fn mean(&self) -> Span {
        Span(self.latency_sum.checked_div(u128::from(self.events - self.errors)).unwrap_or(0) as u64)
    }
}

impl AddAssign for Cell {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.errors += other.errors;
        self.latency_sum += other.latency_sum;
    }
}

impl<'a> Sum<&'a Self> for Cell {
    fn sum<I: Iterator<Item = &'a Self>>(cells: I) -> Self {
        let mut total = Self::default();
        cells.for_each(|cell| total += *cell);
        total
    }
}

/// A finished grid. Every row has the same length, empty cells included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Window `i` covers `[i * width, (i + 1) * width)`.
    pub width: Span,
    bands: usize,
    /// `None` for a row with no events, which reads as `blank`.
    rows: Vec<Option<Box<[Cell]>>>,
    blank: Box<[Cell]>,
    pub(super) profile: Profile,
}

impl Grid {
    /// The last window is the one that contains the run's end.
    pub fn windows(&self) -> usize {
        self.blank.len()
    }

    pub fn bands(&self) -> usize {
        self.bands
    }

    /// The number of replicas: those expected, or up to the highest that an event named.
    pub fn replicas(&self) -> usize {
        self.rows.len() / METRICS - self.bands
    }

    /// A replica past [`Self::replicas`], which started but served nothing, has an empty row.
    pub fn row(&self, entity: Entity, metric: Metric) -> &[Cell] {
        let owner = match entity {
            Entity::Band(band) => {
                assert!(band < self.bands, "there is no band {band}");
                band
            }
            Entity::Replica(replica) => self.bands + replica,
        };
        self.rows.get(row_of(owner, metric)).and_then(Option::as_deref).unwrap_or(&self.blank)
    }

    /// Some entities' cells during some windows, added up.
    pub fn total(&self, entities: impl IntoIterator<Item = Entity>, metric: Metric, windows: &Range<usize>) -> Cell {
        entities.into_iter().flat_map(|entity| &self.row(entity, metric)[windows.clone()]).sum()
    }
}

/// A grid being filled. It is kept window by window, because nearly all events fall in the latest one, and with a
/// thousand replicas that should be one piece of memory and not five thousand.
pub(super) struct OpenGrid {
    layout: Layout,
    width: Span,
    windows: Vec<Cells>,
    profile: OpenProfile,
}

impl OpenGrid {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            width: layout.width_at(SimTime::ZERO),
            windows: Vec::new(),
            profile: OpenProfile::new(layout.bands * METRICS),
        }
    }

    pub fn width(&self) -> Span {
        self.width
    }

    /// The window that contains `time`, after merging neighbours if the run has outgrown its width.
    #[inline]
    pub fn reach(&mut self, time: SimTime) -> usize {
        if time.0 / self.width.0 >= self.layout.most_windows(self.width) {
            self.widen(self.layout.width_at(time));
        }
        (time.0 / self.width.0) as usize
    }

    #[cold]
    fn widen(&mut self, width: Span) {
        let factor = (width.0 / self.width.0) as usize;
        let join = |neighbours: &mut [Cells]| neighbours.iter_mut().map(std::mem::take).reduce(Cells::join);
        self.windows = self.windows.chunks_mut(factor).filter_map(join).collect();
        self.profile.widen(factor);
        self.width = width;
    }

    /// A window's cells, and the profile, turned to that window.
    #[inline]
    pub fn open(&mut self, window: usize) -> (&mut Cells, &mut OpenProfile) {
        if window >= self.windows.len() {
            // The new window will most likely reach the previous one's length.
            let expected = self.windows.last().map_or(0, |last| last.0.len());
            self.windows.resize_with(window, Cells::default);
            self.windows.push(Cells(Vec::with_capacity(expected)));
        }
        self.profile.turn_to(window);
        (&mut self.windows[window], &mut self.profile)
    }

    pub fn finish(mut self, end: SimTime) -> Grid {
        let windows = self.reach(end) + 1;
        assert!(
            self.width == self.layout.width_at(end) && self.windows.len() <= windows,
            "an event came after the run's end"
        );
        let blank = vec![Cell::default(); windows].into_boxed_slice();
        let mut rows = vec![None; self.windows.iter().map(|cells| cells.0.len()).fold(self.layout.rows(), usize::max)];
        for (window, cells) in self.windows.into_iter().enumerate() {
            for (row, cell) in rows.iter_mut().zip(cells.0).filter(|(_, cell)| cell.events > 0) {
                row.get_or_insert_with(|| blank.clone())[window] = cell;
            }
        }
        Grid { width: self.width, bands: self.layout.bands, rows, blank, profile: self.profile.finish(windows) }
    }
}

/// One window's cells, by row. They reach only as far as the last row that has an event.
#[derive(Default)]
pub(super) struct Cells(Vec<Cell>);

impl Cells {
    #[inline]
    pub fn add(&mut self, row: usize, cell: Cell) {
        match self.0.get_mut(row) {
            Some(total) => *total += cell,
            None => *self.grow(row) = cell,
        }
    }

    #[cold]
    fn grow(&mut self, row: usize) -> &mut Cell {
        self.0.resize((row + 1).next_multiple_of(METRICS), Cell::default());
        &mut self.0[row]
    }

    fn join(mut self, other: Self) -> Self {
        self.0.resize(self.0.len().max(other.0.len()), Cell::default());
        self.0.iter_mut().zip(other.0).for_each(|(total, cell)| *total += cell);
        self
    }
}
