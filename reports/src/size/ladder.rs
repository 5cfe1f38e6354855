//! Finding the first rung that holds, on a ladder whose higher rungs are easier, though not without exception.

use std::collections::BTreeMap;
use std::ops::Range;

/// What is known of the rungs. `T` is whatever a test of one leaves behind.
pub struct Ladder<T> {
    /// The rungs that are visited before the edge is bracketed, ascending.
    landings: Vec<usize>,
    /// The search goes up from here while nothing holds, and down while everything does.
    start: usize,
    tested: BTreeMap<usize, (bool, T)>,
}

impl<T> Ladder<T> {
    pub fn new(landings: impl IntoIterator<Item = usize>, start: usize) -> Self {
        Self { landings: landings.into_iter().collect(), start, tested: BTreeMap::new() }
    }

    pub fn record(&mut self, rung: usize, holds: bool, result: T) {
        self.tested.insert(rung, (holds, result));
    }

    /// Takes a miss to speak for every rung below it as well.
    pub fn distrust_below_misses(&mut self) {
        let highest_miss = self.misses().next_back().unwrap_or(0);
        self.tested.range_mut(..highest_miss).for_each(|(_, (holds, _))| *holds = false);
    }

    pub fn get(&self, rung: usize) -> Option<&T> {
        self.tested.get(&rung).map(|(_, result)| result)
    }

    /// From the lowest rung up.
    pub fn results(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.tested.values().map(|(_, result)| result)
    }

    /// The lowest rung known to hold.
    pub fn edge(&self) -> Option<usize> {
        self.tested.iter().find(|(_, (holds, _))| *holds).map(|(rung, _)| *rung)
    }

    /// The rungs known not to hold, ascending.
    pub fn misses(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.tested.iter().filter(|(_, (holds, _))| !holds).map(|(rung, _)| *rung)
    }

    /// Up to `width` rungs below `end` that close in on the edge. None are left once it is found, or is not there.
    pub fn next(&self, end: usize, width: usize) -> Vec<usize> {
        let edge = self.edge().filter(|edge| *edge < end);
        let above_misses = self.misses().rfind(|miss| *miss < edge.unwrap_or(end)).map(|miss| miss + 1);
        match (above_misses, edge) {
            (Some(low), Some(edge)) => {
                let probes = width.min(edge - low);
                (1..=probes).map(|probe| low + probe * (edge - low + 1) / (probes + 1) - 1).collect()
            }
            (None, Some(edge)) => self.landings.iter().rev().copied().filter(|rung| *rung < edge).take(width).collect(),
            (low, None) => {
                let open = low.unwrap_or(self.start)..end;
                let Some(last) = open.clone().last() else { return Vec::new() };
                let landings = self.landings.iter().copied().filter(|rung| (open.start..last).contains(rung));
                landings.chain([last]).take(width).collect()
            }
        }
    }

    pub fn untested(&self, rungs: Range<usize>) -> Vec<usize> {
        rungs.filter(|rung| !self.tested.contains_key(rung)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn climb(start: usize, width: usize, holds: impl Fn(usize) -> bool) -> Ladder<()> {
        let mut ladder = Ladder::new((0..100).step_by(16), start);
        while let rungs = ladder.next(100, width)
            && !rungs.is_empty()
        {
            for rung in rungs {
                assert!(ladder.get(rung).is_none(), "rung {rung} is tested twice");
                ladder.record(rung, holds(rung), ());
            }
        }
        ladder
    }

    #[test]
    fn every_edge_is_found_in_a_few_tests_from_either_side() {
        for (start, width) in [(0, 1), (0, 4), (48, 1), (48, 3)] {
            for edge in 0..=100 {
                let ladder = climb(start, width, |rung| rung >= edge);
                assert_eq!(ladder.edge(), Some(edge).filter(|edge| *edge < 100), "from {start}, {width} at a time");
                assert!(ladder.results().count() <= 18);
            }
        }
    }

    #[test]
    fn a_miss_can_speak_for_the_rungs_below_it() {
        let mut ladder = Ladder::new([0], 0);
        [(3, true), (5, false), (6, true)].into_iter().for_each(|(rung, holds)| ladder.record(rung, holds, ()));
        assert_eq!(ladder.edge(), Some(3));
        ladder.distrust_below_misses();
        assert_eq!((ladder.edge(), ladder.next(10, 2)), (Some(6), vec![]));
    }
}
