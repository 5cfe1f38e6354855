//! A coarse histogram of each band's latencies in each window, for percentiles over time.
//!
//! Events come window after window, so one window at a time has a table of all bins. The others keep only the bins
//! that were hit.

use std::ops::Range;

use super::bins::{bin_at, merge_repeats, top_at};

/// Each doubling of the value has 2^6 bins, so a bin is at most 1.6% wide.
const OCTAVE_BITS: u32 = 6;
pub(super) const COARSE_BINS: usize = bin_at(u64::MAX, OCTAVE_BITS) + 1;

/// A row and a bin, as `row * COARSE_BINS + bin`, and its count.
type Entry = (u32, u64);

#[inline]
pub(super) fn place_of(row: usize, value: u64) -> u32 {
    (row * COARSE_BINS + bin_at(value, OCTAVE_BITS)) as u32
}

pub(super) struct OpenProfile {
    /// The window whose counts are in `table`.
    window: usize,
    table: Table,
    /// One list for each window, in any order. It has repeats if its window was opened more than once.
    lists: Vec<Vec<Entry>>,
}

impl OpenProfile {
    pub fn new(rows: usize) -> Self {
        Self { window: 0, table: Table { counts: vec![0; rows * COARSE_BINS], used: Vec::new() }, lists: Vec::new() }
    }

    /// Chooses the window that `add` counts in.
    #[inline]
    pub fn turn_to(&mut self, window: usize) {
        if window != self.window {
            self.close_window();
            self.window = window;
        }
    }

    /// `count` must not be zero.
    #[inline]
    pub fn add(&mut self, place: u32, count: u64) {
        self.table.add(place, count);
    }

    /// Makes one window of each `factor` neighbours.
    pub fn widen(&mut self, factor: usize) {
        self.close_window();
        let join = |neighbours: &mut [Vec<Entry>]| {
            neighbours.iter_mut().for_each(|list| self.table.take(list));
            self.table.drain().collect()
        };
        self.lists = self.lists.chunks_mut(factor).map(join).collect();
    }

    pub fn finish(mut self, windows: usize) -> Profile {
        self.close_window();
        self.lists.resize(windows, Vec::new());
        self.lists.iter_mut().for_each(merge_repeats);
        Profile(self.lists.into_iter().map(Vec::into_boxed_slice).collect())
    }

    fn close_window(&mut self) {
        if self.table.used.is_empty() {
            return;
        }
        self.lists.resize(self.lists.len().max(self.window + 1), Vec::new());
        let list = &mut self.lists[self.window];
        // Repeats are merged whenever the list would have to grow.
        if list.len() + self.table.used.len() > list.capacity() && !list.is_empty() {
            self.table.take(list);
            list.reserve(2 * self.table.used.len());
        }
        list.extend(self.table.drain());
    }
}

/// A count for every place.
struct Table {
    counts: Vec<u64>,
    /// The places whose count is not zero.
    used: Vec<u32>,
}

impl Table {
    #[inline]
    fn add(&mut self, place: u32, count: u64) {
        let total = &mut self.counts[place as usize];
        if *total == 0 {
            self.used.push(place);
        }
        *total += count;
    }

    fn take(&mut self, list: &mut Vec<Entry>) {
        std::mem::take(list).into_iter().for_each(|(place, count)| self.add(place, count));
    }

    fn drain(&mut self) -> impl Iterator<Item = Entry> {
        self.used.drain(..).map(|place| (place, std::mem::take(&mut self.counts[place as usize])))
    }
}

/// One sorted list for each window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Profile(Vec<Box<[Entry]>>);

impl Profile {
    /// The upper edge and the count of each of a row's bins, window after window.
    pub fn bins(&self, row: usize, windows: Range<usize>) -> impl Iterator<Item = (u64, u64)> {
        let first = (row * COARSE_BINS) as u32;
        self.0[windows].iter().flat_map(move |list| {
            let own = &list[list.partition_point(|(place, _)| *place < first)..];
            let own = own.iter().take_while(move |(place, _)| place - first < COARSE_BINS as u32);
            own.map(move |(place, count)| (top_at((place - first) as u16, OCTAVE_BITS), *count))
        })
    }
}
