//! Speculative decoding: how many drafts a request's verifications accept, and what a drafter does to the prefix cache.

use servesim_sim::Draws;

use crate::protocol::Job;

#[derive(Clone, Debug)]
pub struct Speculation {
    /// For each draft, the random draw below which that draft and all before it are accepted.
    thresholds: Vec<u64>,
    pub hit_rule: HitRule,
}

/// A drafter's KV at one position depends on the token after it. vLLM has two remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HitRule {
    /// There is no drafter with KV of its own.
    Usual,
    /// A block's identity includes the token after it.
    NextToken,
    /// A hit gives up its last block.
    DropLastBlock,
}

impl Speculation {
    /// `rates` has, for each draft, the chance that it and all before it are accepted.
    pub fn new(rates: &[f64], hit_rule: HitRule) -> Self {
        Self { thresholds: rates.iter().map(|rate| (rate * (1u64 << 32) as f64) as u64).collect(), hit_rule }
    }

    #[inline]
    pub fn drafts(&self) -> u32 {
        self.thresholds.len() as u32
    }

    /// Whether any draft is accepted only sometimes.
    pub fn is_random(&self) -> bool {
        self.thresholds.iter().any(|threshold| (1..1 << 32).contains(threshold))
    }

    /// The drafts that each of a job's future verifications accepts, if it has all its drafts. The number depends only
    /// on the seed, the request and the verification's number, so no policy or batching can change it.
    #[inline]
    pub fn acceptances(&self, seed: u64, job: &Job) -> impl Iterator<Item = u32> {
        let draws = Draws::new(seed, "acceptance", job.index);
        (job.verifications..).map(move |number| match &job.accepted {
            Some(counts) => u32::from(counts[number as usize % counts.len()]).min(self.drafts()),
            None => {
                let draw = draws.nth(number.into()) >> 32;
                self.thresholds.iter().map(|threshold| u32::from(draw < *threshold)).sum()
            }
        })
    }
}

impl HitRule {
    /// The longest hit that a prompt of `tokens` can leave for a later one, in blocks of `block_size`.
    #[inline]
    pub fn boundary(self, tokens: u32, block_size: u32) -> u32 {
        let back = if self == Self::DropLastBlock { block_size } else { 1 };
        tokens.saturating_sub(back) / block_size * block_size
    }
}
