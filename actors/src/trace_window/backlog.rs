//! Whether the backlog grows for as long as requests arrive.
//!
//! The backlog is the requests that have no token yet, wherever they wait and in whatever order they are served.

use servesim_sim::SimTime;

const SLICES: usize = 128;
/// Fewer arrivals than this say nothing about a trend.
const FEWEST_ARRIVALS: u64 = 16;

/// The backlog that each open-loop arrival found, summed in slices that double as arrivals go on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    unanswered: u64,
    /// The latest instant with an arrival, and the backlog just before it. Requests that come together are one batch,
    /// and don't find each other waiting.
    found: (SimTime, u64),
    samples: u64,
    slice_log2: u32,
    slices: Vec<u64>,
}

impl Backlog {
    #[inline]
    pub(super) fn arrive(&mut self, at: SimTime, sampled: bool) {
        if at != self.found.0 {
            self.found = (at, self.unanswered);
        }
        self.unanswered += 1;
        if !sampled {
            return;
        }
        if self.samples >> self.slice_log2 == SLICES as u64 {
            self.slice_log2 += 1;
            self.slices = self.slices.chunks(2).map(|pair| pair[0] + pair[1]).collect();
        }
        match self.slices.get_mut((self.samples >> self.slice_log2) as usize) {
            Some(slice) => *slice += self.found.1,
            None => self.slices.push(self.found.1),
        }
        self.samples += 1;
    }

    /// A request got its first token, or ended without one.
    #[inline]
    pub(super) fn leave(&mut self) {
        self.unanswered -= 1;
    }

    /// The mean backlog in the first and the last quarter of the arrivals, if the fleet is falling behind.
    ///
    /// It is if the backlog rises from each quarter to the next, by more than chance explains: even a queue at exactly
    /// full load wanders by only about the square root of the requests that pass through it.
    pub fn growth(&self) -> Option<(f64, f64)> {
        if self.samples < FEWEST_ARRIVALS {
            return None;
        }
        let quarter = (self.samples >> self.slice_log2) as usize / 4;
        let mean = |slices: &[u64]| slices.iter().sum::<u64>() as f64 / (quarter << self.slice_log2) as f64;
        let means: Vec<f64> = self.slices.chunks_exact(quarter).take(4).map(mean).collect();
        let rising = means.is_sorted_by(|earlier, later| earlier < later);
        (rising && means[3] - means[0] > 2.0 * (self.samples as f64).sqrt()).then_some((means[0], means[3]))
    }
}
