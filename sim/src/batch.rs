//! What one forward step is asked to do, and how its time depends on the context that its decodes read.

use serde::{Deserialize, Serialize};

use crate::Span;

/// The sums over a batch that decide its cost. A decode is one token of a request that is past its prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchShape {
    pub prefill_sequences: u32,
    pub prefill_tokens: u32,
    /// Over the prefills, the tokens whose KV is read: those computed earlier and this chunk.
    pub prefill_context: u64,
    /// Over the prefills, the (query, key) pairs under the causal mask.
    pub prefill_pairs: u64,
    pub decode_sequences: u32,
    /// Over the decodes, the drafts that are verified beside each one's own token.
    pub draft_tokens: u32,
    /// Over the decodes, the tokens whose KV is read, the new one and its drafts included.
    pub decode_context: u64,
    /// Log probabilities returned per sequence: 0 if nobody asked, else the largest `logprobs` plus the sampled one.
    pub logprobs: u32,
}

impl BatchShape {
    /// Adds a chunk of `tokens` on top of `computed` earlier ones.
    #[inline]
    pub fn add_prefill(&mut self, computed: u32, tokens: u32) {
        let (earlier, chunk) = (u64::from(computed), u64::from(tokens));
        self.prefill_sequences += 1;
        self.prefill_tokens += tokens;
        self.prefill_context += earlier + chunk;
        self.prefill_pairs += chunk * earlier + chunk * (chunk + 1) / 2;
    }

    /// Adds `sequences` decodes that read `context` tokens between them.
    #[inline]
    pub fn add_decodes(&mut self, sequences: u32, context: u64) {
        self.decode_sequences += sequences;
        self.decode_context += context;
    }

    #[inline]
    pub fn sequences(&self) -> u32 {
        self.prefill_sequences + self.decode_sequences
    }

    #[inline]
    pub fn tokens(&self) -> u32 {
        self.prefill_tokens + self.decode_sequences + self.draft_tokens
    }

    /// The positions that pass through the output head.
    #[inline]
    pub fn sampled(&self) -> u32 {
        self.sequences() + self.draft_tokens
    }
}

/// How far back the queries of a layer see, where that is not the whole context. The size is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// A sliding window of this many tokens, including the query's own. Sparse attention over this many tokens costs
    /// the same.
    Window(u32),
    /// The tokens since the last multiple of this chunk size.
    Chunk(u32),
}

impl Reach {
    /// The tokens seen by the query that is the last of `context` tokens.
    #[inline]
    pub fn keys(self, context: u32) -> u32 {
        match self {
            Self::Window(window) => context.min(window),
            Self::Chunk(chunk) => context.checked_sub(1).map_or(0, |earlier| earlier % chunk + 1),
        }
    }

    /// The sum of `keys` over the first `queries` of a sequence.
    #[inline]
    fn pairs(self, queries: u64) -> u64 {
        let triangle = |side: u64| side * (side + 1) / 2;
        match self {
            Self::Window(window) => {
                let growing = queries.min(window.into());
                triangle(growing) + (queries - growing) * u64::from(window)
            }
            Self::Chunk(chunk) => {
                let chunk = u64::from(chunk);
                queries / chunk * triangle(chunk) + triangle(queries % chunk)
            }
        }
    }
}

/// `BatchShape`'s sums over the context, for the layers of one `Reach`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReachSums {
    /// Over the decodes, the sum of `Reach::keys`.
    pub decode_context: u64,
    /// Over the prefills, the tokens that any query of the chunk sees.
    pub prefill_context: u64,
    pub prefill_pairs: u64,
}

impl ReachSums {
    /// Adds a chunk of `tokens` on top of `computed` earlier ones.
    #[inline]
    pub fn add_prefill(&mut self, reach: Reach, computed: u32, tokens: u32) {
        let (earlier, chunk) = (u64::from(computed), u64::from(tokens));
        self.prefill_context += u64::from(reach.keys(computed.saturating_add(1)) - 1) + chunk;
        self.prefill_pairs += reach.pairs(earlier + chunk) - reach.pairs(earlier);
    }
}

/// A step's time as a function of `decode_context` alone, which is all that changes while the same requests decode.
///
/// Every step is timed through this integer form, so a stretch of steps equals its steps to the nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepLine {
    pub base: Span,
    /// Nanoseconds per context token, with `FRACTION_BITS` binary places.
    slope: u64,
}

impl StepLine {
    const FRACTION_BITS: u32 = 16;

    #[inline]
    pub fn new(base: Span, seconds_per_context_token: f64) -> Self {
        Self { base, slope: Span::from_seconds(seconds_per_context_token * f64::from(1 << Self::FRACTION_BITS)).0 }
    }

    /// With a whole number of nanoseconds for each token of context.
    #[inline]
    pub fn whole(base: Span, per_context_token: Span) -> Self {
        Self { base, slope: (per_context_token * (1 << Self::FRACTION_BITS)).0 }
    }

    #[inline]
    pub fn scaled(self, factor: f64) -> Self {
        let scale = |value: u64| (value as f64 * factor + 0.5) as u64;
        Self { base: Span(scale(self.base.0)), slope: scale(self.slope) }
    }

    /// What `at` gives for a context that starts at `first` and grows by `growth` each time.
    #[inline]
    pub fn along(self, first: u64, growth: u64) -> impl Iterator<Item = Span> {
        let (slope, mut reading) = (u128::from(self.slope), u128::from(self.slope) * u128::from(first));
        std::iter::repeat_with(move || {
            let time = self.base + Span(u64::try_from(reading >> Self::FRACTION_BITS).unwrap_or(u64::MAX));
            reading += slope * u128::from(growth);
            time
        })
    }

    #[inline]
    pub fn at(self, decode_context: u64) -> Span {
        let reading = (u128::from(self.slope) * u128::from(decode_context)) >> Self::FRACTION_BITS;
        self.base + Span(u64::try_from(reading).unwrap_or(u64::MAX))
    }
}
