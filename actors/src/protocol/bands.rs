//! Measured traffic is split into *bands*. A band is the requests of one workload whose prompts lie between two
//! lengths. A workload is a single band unless an SLO depends on prompt length.

use std::ops::{Range, RangeInclusive};

use super::order::RequestView;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bands {
    /// Each workload's bands.
    workloads: Vec<Range<usize>>,
    /// Each band's longest prompt.
    longest: Vec<u32>,
}

impl Bands {
    /// Takes for each workload the lengths, in rising order, after which a new band begins.
    pub fn new(cuts: impl IntoIterator<Item = Vec<u32>>) -> Self {
        let (mut workloads, mut longest) = (Vec::new(), Vec::new());
        for own in cuts {
            workloads.push(longest.len()..longest.len() + own.len() + 1);
            longest.extend(own.into_iter().chain([u32::MAX]));
        }
        Self { workloads, longest }
    }

    pub fn count(&self) -> usize {
        self.longest.len()
    }

    #[inline]
    pub fn of(&self, view: &RequestView) -> u8 {
        let own = self.workloads[usize::from(view.workload)].clone();
        (own.start + self.longest[own].partition_point(|longest| *longest < view.prompt_tokens)) as u8
    }

    pub fn by_workload(&self) -> &[Range<usize>] {
        &self.workloads
    }

    pub fn longest_prompt(&self, band: usize) -> u32 {
        self.longest[band]
    }

    /// The bands of one workload, or of all workloads, that lie within `lengths`. The ends of `lengths` must be cuts.
    pub fn within(&self, workload: Option<usize>, lengths: &RangeInclusive<u32>) -> Vec<usize> {
        let own = workload.map_or(0..self.count(), |workload| self.workloads[workload].clone());
        own.filter(|band| lengths.contains(&self.longest[*band])).collect()
    }
}
