//! Finds the *edge*: the lowest index that passes a test. Higher indices usually pass more easily, but not always.

use std::collections::BTreeMap;
use std::ops::Range;

/// What is known about the indices. `T` is the result of testing one.
pub struct Bisection<T> {
    /// The indices that are visited before the edge is bracketed, ascending.
    coarse: Vec<usize>,
    /// The search goes up from here while no index passes, and down while every index does.
    start: usize,
    tested: BTreeMap<usize, (bool, T)>,
}

impl<T> Bisection<T> {
    pub fn new(coarse: impl IntoIterator<Item = usize>, start: usize) -> Self {
        Self { coarse: coarse.into_iter().collect(), start, tested: BTreeMap::new() }
    }

    pub fn record(&mut self, index: usize, passes: bool, result: T) {
        self.tested.insert(index, (passes, result));
    }

    /// Counts every index below the highest miss as a miss too.
    pub fn fail_all_below_misses(&mut self) {
        let highest_miss = self.misses().next_back().unwrap_or(0);
        self.tested.range_mut(..highest_miss).for_each(|(_, (passes, _))| *passes = false);
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.tested.get(&index).map(|(_, result)| result)
    }

    /// From the lowest index up.
    pub fn results(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.tested.values().map(|(_, result)| result)
    }

    /// The lowest index known to pass.
    pub fn edge(&self) -> Option<usize> {
        self.tested.iter().find(|(_, (passes, _))| *passes).map(|(index, _)| *index)
    }

    /// The indices known to miss, ascending.
    pub fn misses(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.tested.iter().filter(|(_, (passes, _))| !passes).map(|(index, _)| *index)
    }

    /// Up to `width` indices below `end` to test next. Empty once the edge is found, or is known not to exist.
    pub fn next(&self, end: usize, width: usize) -> Vec<usize> {
        let edge = self.edge().filter(|edge| *edge < end);
        let above_misses = self.misses().rfind(|miss| *miss < edge.unwrap_or(end)).map(|miss| miss + 1);
        match (above_misses, edge) {
            (Some(low), Some(edge)) => {
                let probes = width.min(edge - low);
                (1..=probes).map(|probe| low + probe * (edge - low + 1) / (probes + 1) - 1).collect()
            }
            (None, Some(edge)) => self.coarse.iter().rev().copied().filter(|index| *index < edge).take(width).collect(),
            (low, None) => {
                let open = low.unwrap_or(self.start)..end;
                let Some(last) = open.clone().last() else { return Vec::new() };
                let coarse = self.coarse.iter().copied().filter(|index| (open.start..last).contains(index));
                coarse.chain([last]).take(width).collect()
            }
        }
    }

    pub fn untested(&self, indices: Range<usize>) -> Vec<usize> {
        indices.filter(|index| !self.tested.contains_key(index)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bisect(start: usize, width: usize, passes: impl Fn(usize) -> bool) -> Bisection<()> {
        let mut bisection = Bisection::new((0..100).step_by(16), start);
        while let indices = bisection.next(100, width)
            && !indices.is_empty()
        {
            for index in indices {
                assert!(bisection.get(index).is_none(), "index {index} is tested twice");
                bisection.record(index, passes(index), ());
            }
        }
        bisection
    }

    #[test]
    fn every_edge_is_found_in_a_few_tests_from_either_side() {
        for (start, width) in [(0, 1), (0, 4), (48, 1), (48, 3)] {
            for edge in 0..=100 {
                let bisection = bisect(start, width, |index| index >= edge);
                assert_eq!(bisection.edge(), Some(edge).filter(|edge| *edge < 100), "from {start}, {width} at a time");
                assert!(bisection.results().count() <= 18);
            }
        }
    }

    #[test]
    fn a_miss_can_count_for_all_indices_below_it() {
        let mut bisection = Bisection::new([0], 0);
        [(3, true), (5, false), (6, true)].into_iter().for_each(|(index, passes)| bisection.record(index, passes, ()));
        assert_eq!(bisection.edge(), Some(3));
        bisection.fail_all_below_misses();
        assert_eq!((bisection.edge(), bisection.next(10, 2)), (Some(6), vec![]));
    }
}
