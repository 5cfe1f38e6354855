//! Where the slowest requests' time went, without keeping any request.
//!
//! Stage times are summed in bands of latency, eight to each doubling. The tail is then the top bands.

use servesim_sim::Span;

use crate::protocol::{Cached, StageTimes};

const BANDS_PER_DOUBLING_LOG2: u32 = 3;

/// Some requests and their stage times, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tail {
    pub requests: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// Nanoseconds.
    pub stages: StageTimes<u128>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slowest {
    bands: Vec<Tail>,
}

impl Slowest {
    #[inline]
    pub(super) fn add(&mut self, latency: Span, stages: &StageTimes, prompt_tokens: u32, cached: Cached) {
        let shift = (latency.0 | 1).ilog2().saturating_sub(BANDS_PER_DOUBLING_LOG2);
        let band = ((u64::from(shift) << BANDS_PER_DOUBLING_LOG2) + (latency.0 >> shift)) as usize;
        if band >= self.bands.len() {
            self.bands.resize(band + 1, Tail::default());
        }
        let band = &mut self.bands[band];
        band.requests += 1;
        band.prompt_tokens += u64::from(prompt_tokens);
        band.cached_tokens += u64::from(cached.tokens);
        band.stages += stages;
    }

    /// The fewest top bands that contain at least `share` of the requests.
    pub fn tail(&self, share: f64) -> Tail {
        let wanted = self.bands.iter().map(|band| band.requests).sum::<u64>() as f64 * share;
        let mut tail = Tail::default();
        for band in self.bands.iter().rev() {
            if tail.requests as f64 >= wanted {
                break;
            }
            tail.requests += band.requests;
            tail.prompt_tokens += band.prompt_tokens;
            tail.cached_tokens += band.cached_tokens;
            tail.stages.0.iter_mut().zip(band.stages.0).for_each(|(total, time)| *total += time);
        }
        tail
    }
}
