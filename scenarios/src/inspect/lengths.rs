//! Exact percentiles of prompt or output lengths, in memory that grows with the distinct lengths and not the rows.

use rustc_hash::FxHashMap;
use serde::Serialize;

/// Each percentile is a length that occurs: the least that at least that share of requests do not exceed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lengths {
    pub mean: f64,
    pub min: u32,
    pub p50: u32,
    pub p90: u32,
    pub p95: u32,
    pub p99: u32,
    pub max: u32,
}

#[derive(Default)]
pub struct Tally {
    requests: FxHashMap<u32, u64>,
    count: u64,
    total: u64,
}

impl Tally {
    pub fn add(&mut self, tokens: u32) {
        *self.requests.entry(tokens).or_default() += 1;
        self.count += 1;
        self.total += u64::from(tokens);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// There must be at least one length.
    pub fn lengths(&self) -> Lengths {
        let mut ranks: Vec<_> = self.requests.iter().map(|(&tokens, &requests)| (tokens, requests)).collect();
        ranks.sort_unstable();
        for place in 1..ranks.len() {
            ranks[place].1 += ranks[place - 1].1;
        }
        let percentile = |percent| ranks[ranks.partition_point(|&(_, rank)| rank * 100 < self.count * percent)].0;
        let [min, p50, p90, p95, p99, max] = [0, 50, 90, 95, 99, 100].map(percentile);
        Lengths { mean: self.total as f64 / self.count as f64, min, p50, p90, p95, p99, max }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let mut tally = Tally::default();
        (1..=200).rev().for_each(|tokens| tally.add(tokens));
        assert_eq!(tally.lengths(), Lengths { mean: 100.5, min: 1, p50: 100, p90: 180, p95: 190, p99: 198, max: 200 });
    }
}
