//! A coarse histogram of each band's latencies in each window, for percentiles over time.
//!
//! Only the bins that are hit take memory. Counts gather in a small table, since most events want one of a few bins,
//! and go to their window's list when another bin takes their slot.

use std::ops::Range;

use super::bins::{bin_at, merge_repeats, top_at};

/// Each doubling of the value has 2^6 bins, so a bin is at most 1.6% wide.
const OCTAVE_BITS: u32 = 6;
pub(super) const COARSE_BINS: usize = bin_at(u64::MAX, OCTAVE_BITS) + 1;
/// Enough that a band's rows do not collide within a window or two.
const SLOTS: usize = 8192;
/// A shorter list is not worth sorting before the end.
const LONG_LIST: usize = 2048;

/// A row and a bin, as `row * COARSE_BINS + bin`, and its count.
type Entry = (u32, u64);

#[inline]
pub(super) fn place_of(row: usize, value: u64) -> u32 {
    (row * COARSE_BINS + bin_at(value, OCTAVE_BITS)) as u32
}

#[derive(Clone, Copy, Default)]
struct Slot {
    window: u32,
    place: u32,
    count: u64,
}

pub(super) struct OpenProfile {
    slots: Box<[Slot]>,
    /// One list for each window, in any order and with repeats.
    lists: Vec<Vec<Entry>>,
}

impl OpenProfile {
    pub fn new() -> Self {
        Self { slots: vec![Slot::default(); SLOTS].into(), lists: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, window: usize, place: u32, count: u64) {
        let slot = &mut self.slots[(place as usize + window * 1531) % SLOTS];
        if (slot.window, slot.place) == (window as u32, place) {
            slot.count += count;
        } else {
            let evicted = std::mem::replace(slot, Slot { window: window as u32, place, count });
            self.list(evicted);
        }
    }

    #[inline]
    fn list(&mut self, Slot { window, place, count }: Slot) {
        if count == 0 {
            return;
        }
        if window as usize >= self.lists.len() {
            self.lists.resize(window as usize + 1, Vec::new());
        }
        let list = &mut self.lists[window as usize];
        if list.len() == list.capacity() && list.len() >= LONG_LIST {
            merge_repeats(list);
            list.reserve(list.len());
        }
        list.push((place, count));
    }

    fn empty_slots(&mut self) {
        for slot in 0..SLOTS {
            let evicted = std::mem::take(&mut self.slots[slot]);
            self.list(evicted);
        }
    }

    /// Makes one window of each `factor` neighbours.
    pub fn widen(&mut self, factor: usize) {
        self.empty_slots();
        let join = |neighbours: &mut [Vec<Entry>]| {
            let mut list: Vec<_> = neighbours.iter_mut().flat_map(std::mem::take).collect();
            merge_repeats(&mut list);
            list.shrink_to_fit();
            list
        };
        self.lists = self.lists.chunks_mut(factor).map(join).collect();
    }

    pub fn finish(mut self, windows: usize) -> Profile {
        self.empty_slots();
        self.lists.resize(windows, Vec::new());
        self.lists.iter_mut().for_each(merge_repeats);
        Profile(self.lists.into_iter().map(Vec::into_boxed_slice).collect())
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
