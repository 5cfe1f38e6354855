//! What a batch in flight will deliver.

use servesim_sim::Key;

#[derive(Default)]
pub struct Expected {
    /// The cohort whose step the batch contains.
    pub cohort: Option<u8>,
    /// The other sequences, in the running list's order: `samples` get a token, and `chunks` are only prefilled.
    pub samples: Vec<Sample>,
    pub chunks: Vec<(Key, u32)>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub sequence: Key,
    pub place: u64,
    /// The sequence's tokens in the batch, the drafts among those tokens, and the drafts that are accepted.
    pub tokens: u32,
    pub drafts: u16,
    pub accepted: u16,
}
