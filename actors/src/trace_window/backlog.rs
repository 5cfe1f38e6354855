//! Whether the backlog grows for as long as requests arrive.

use servesim_sim::{SimTime, Span};

const SLICES: usize = 256;
/// Fewer than this say nothing about a trend.
const FEWEST_REQUESTS: u64 = 16;

/// The queueing time of open-loop requests, by when they arrived. The slices double in width as arrivals go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backlog {
    first_arrival: Option<SimTime>,
    width_log2: u32,
    /// Requests, and their waits in nanoseconds.
    slices: Vec<(u64, u128)>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self { first_arrival: None, width_log2: 0, slices: vec![(0, 0); SLICES] }
    }
}

impl Backlog {
    #[inline]
    pub(super) fn arrive(&mut self, at: SimTime) {
        let since = at - *self.first_arrival.get_or_insert(at);
        while since.0 >> self.width_log2 >= SLICES as u64 {
            self.width_log2 += 1;
            self.slices = self.slices.chunks(2).map(|pair| (pair[0].0 + pair[1].0, pair[0].1 + pair[1].1)).collect();
            self.slices.resize(SLICES, (0, 0));
        }
    }

    #[inline]
    pub(super) fn add(&mut self, arrival: SimTime, wait: Span) {
        let since = arrival - self.first_arrival.expect("a request arrives before it ends");
        let slice = &mut self.slices[(since.0 >> self.width_log2) as usize];
        *slice = (slice.0 + 1, slice.1 + u128::from(wait.0));
    }

    /// The mean wait in the first and the last quarter of the arrivals, if the fleet is falling behind.
    ///
    /// It is if the wait rises from each quarter to the next, by more than chance explains: even a queue at exactly
    /// full load wanders by only about the square root of the requests that pass through it.
    pub fn growth(&self) -> Option<(Span, Span)> {
        let requests: u64 = self.slices.iter().map(|slice| slice.0).sum();
        let used = self.slices.iter().rposition(|slice| slice.0 > 0)? + 1;
        let (mut quarters, mut before) = ([(0, 0); 4], 0);
        for &(count, wait) in self.slices.iter().filter(|slice| slice.0 > 0) {
            let quarter = &mut quarters[(4 * (before + count / 2) / requests) as usize];
            *quarter = (quarter.0 + count, quarter.1 + wait);
            before += count;
        }
        let means =
            quarters.iter().map(|(count, wait)| wait.checked_div((*count).into()).map(|mean| Span(mean as u64)));
        let means: Vec<Span> = means.collect::<Option<_>>()?;
        let rising = requests >= FEWEST_REQUESTS && means.is_sorted_by(|earlier, later| earlier < later);
        let gap = used as f64 * (1u64 << self.width_log2) as f64 / requests as f64;
        (rising && (means[3] - means[0]).0 as f64 / gap > 2.0 * (requests as f64).sqrt())
            .then_some((means[0], means[3]))
    }
}
