//! The hit ratio of one shared prefix cache, computed for every cache size in one pass.
//!
//! The cache keeps whole blocks, serves requests one at a time in order of arrival, and evicts the least recently
//! used block; of one request's blocks the last goes first, as in vLLM. It leaves out replicas, running requests and
//! tokens that have no ids.
//!
//! Blocks form a tree in which a block is its parent and its id, so equal ids after different prefixes differ. A
//! block survives in a cache of N blocks if fewer than N others were used since (Mattson's stack distance). Each block
//! belongs to the last request that used it, so that distance is a sum over the requests since.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;
use servesim_sim::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::trace::Row;

/// Token ids are cut into blocks of vLLM's default size.
const TOKEN_BLOCK: usize = 16;
/// The most distinct blocks, and the most requests with ids.
const MAX_ENTRIES: usize = 1_000_000_000;
/// The parent of a prompt's first block, and the owner of a block that has not been used yet.
const NONE: u32 = u32::MAX;
const DEFAULT_SIZES: usize = 6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CachePoint {
    pub cache_tokens: u64,
    pub hit_ratio: f64,
}

pub struct Reuse {
    pub distinct_tokens: u64,
    pub ideal_hit_ratio: f64,
    pub lru: Vec<CachePoint>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ids {
    Hashes,
    Tokens,
}

struct Visit {
    time: i64,
    last_block: u32,
    prompt_tokens: u32,
}

pub struct Prefixes {
    hash_block: u32,
    /// What the file's first row with ids had.
    ids: Option<Ids>,
    children: FxHashMap<(u32, u64), u32>,
    parents: Vec<u32>,
    visits: Vec<Visit>,
}

impl Prefixes {
    /// `hash_block` is the tokens that one hash id covers.
    pub fn new(hash_block: u32) -> Self {
        Self { hash_block, ids: None, children: FxHashMap::default(), parents: Vec::new(), visits: Vec::new() }
    }

    pub fn uses_hash_ids(&self) -> bool {
        self.ids == Some(Ids::Hashes)
    }

    pub fn block_size(&self) -> Option<u32> {
        self.ids.map(|ids| if ids == Ids::Hashes { self.hash_block } else { TOKEN_BLOCK as u32 })
    }

    pub fn add(&mut self, time: i64, row: &Row) -> Result<()> {
        let ids = match (row.input_ids.is_empty(), row.hash_ids.is_empty()) {
            (true, true) => return Ok(()),
            (true, false) => Ids::Hashes,
            (false, _) => Ids::Tokens,
        };
        if *self.ids.get_or_insert(ids) != ids {
            return Err(Error::new(
                "some prompts are given by `hash_ids` and others by token ids, and the two cannot be compared",
            )
            .remedy("inspect each kind in a file of its own"));
        }
        if self.parents.len().max(self.visits.len()) >= MAX_ENTRIES {
            return Err(Error::new(
                "the trace is above the limit of a billion distinct blocks, or a billion requests with ids",
            )
            .remedy("inspect a shorter part of the trace"));
        }
        let mut last_block = NONE;
        if ids == Ids::Hashes {
            row.check_hash_ids(self.hash_block)?;
            last_block = row.hash_ids.iter().fold(NONE, |parent, &id| self.child(parent, id));
        } else {
            // The answer is cached too, and the next turn's prompt may begin with it.
            let mut block = [[0; 4]; TOKEN_BLOCK];
            for (place, token) in row.input_ids.iter().chain(&row.output_ids).enumerate() {
                block[place % TOKEN_BLOCK] = token.to_le_bytes();
                if (place + 1) % TOKEN_BLOCK == 0 {
                    last_block = self.child(last_block, xxh3_64(block.as_flattened()));
                }
            }
        }
        // A partial last block can be a hit if it has a hash id, but not if it is made of token ids.
        let partial = if ids == Ids::Tokens { row.input_tokens % TOKEN_BLOCK as u32 } else { 0 };
        self.visits.push(Visit { time, last_block, prompt_tokens: row.input_tokens - partial });
        Ok(())
    }

    fn child(&mut self, parent: u32, id: u64) -> u32 {
        *self.children.entry((parent, id)).or_insert_with(|| {
            self.parents.push(parent);
            self.parents.len() as u32 - 1
        })
    }

    /// `all_tokens` counts every prompt, with ids or without.
    pub fn replay(self, cache_tokens: &[u64], all_tokens: u64) -> Reuse {
        let block_size = u64::from(self.block_size().unwrap_or(1));
        let Self { parents, mut visits, children, .. } = self;
        drop(children);
        visits.sort_by_key(|visit| visit.time);
        let distinct_tokens = parents.len() as u64 * block_size;
        let sizes =
            if cache_tokens.is_empty() { default_sizes(block_size..distinct_tokens) } else { cache_tokens.to_vec() };
        let capacities: Vec<_> = sizes.iter().map(|tokens| tokens / block_size).chain([u64::MAX]).collect();

        let mut hit_tokens = vec![0; capacities.len()];
        let mut owners = vec![NONE; parents.len()];
        let mut owned = Counts::new(visits.len());
        let mut runs: Vec<BlockRange> = Vec::new();
        for (now, visit) in (0..).zip(&visits) {
            runs.clear();
            let (mut block, mut blocks) = (visit.last_block, 0);
            while block != NONE {
                match (std::mem::replace(&mut owners[block as usize], now), runs.last_mut()) {
                    (NONE, _) => {}
                    (owner, Some(run)) if run.owner == owner => run.blocks += 1,
                    (owner, _) => runs.push(BlockRange { owner, blocks: 1, newer: owned.after(owner) }),
                }
                (block, blocks) = (parents[block as usize], blocks + 1);
            }
            // A block is never older than its child, so what survives is a prefix of the prompt.
            for (hits, capacity) in hit_tokens.iter_mut().zip(&capacities) {
                let kept: u64 = runs.iter().map(|run| capacity.saturating_sub(run.newer).min(run.blocks.into())).sum();
                *hits += (kept * block_size).min(visit.prompt_tokens.into());
            }
            runs.iter().for_each(|run| owned.add(run.owner, -(run.blocks as i32)));
            owned.add(now, blocks);
        }
        let ratio = |hits: u64| hits as f64 / all_tokens as f64;
        let point = |(cache_tokens, &hits)| CachePoint { cache_tokens, hit_ratio: ratio(hits) };
        Reuse {
            distinct_tokens,
            ideal_hit_ratio: ratio(hit_tokens[sizes.len()]),
            lru: sizes.into_iter().zip(&hit_tokens).map(point).collect(),
        }
    }
}

/// Consecutive blocks of a prompt that the same earlier request, `owner`, used last. They are the most recent of the
/// blocks that `owner` still has, so only the `newer` blocks of later requests are ahead of them in LRU order.
struct BlockRange {
    owner: u32,
    blocks: u32,
    newer: u64,
}

/// The largest sizes in the series 100, 300, 1,000 … that have room for some blocks, but not for all.
fn default_sizes(useful: Range<u64>) -> Vec<u64> {
    let series = (2..19).flat_map(|power| [10u64.pow(power), 3 * 10u64.pow(power)]);
    let mut sizes: Vec<_> = series.filter(|size| useful.contains(size)).collect();
    sizes.split_off(sizes.len().saturating_sub(DEFAULT_SIZES))
}

/// The blocks that each request owns, as a Fenwick tree over the requests, latest first.
struct Counts(Vec<i32>);

impl Counts {
    fn new(requests: usize) -> Self {
        Self(vec![0; requests + 1])
    }

    fn place(&self, request: u32) -> usize {
        self.0.len() - 1 - request as usize
    }

    fn add(&mut self, request: u32, blocks: i32) {
        let mut place = self.place(request);
        while place < self.0.len() {
            self.0[place] += blocks;
            place += place & place.wrapping_neg();
        }
    }

    fn after(&self, request: u32) -> u64 {
        let (mut place, mut sum) = (self.place(request) - 1, 0);
        while place > 0 {
            sum += self.0[place] as u64;
            place &= place - 1;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The cache as it is described: a list of prefixes, most recently used first.
    fn plain_hits(rows: &[Row], capacity: usize) -> u64 {
        let (mut cache, mut hits) = (Vec::<&[u64]>::new(), 0);
        for row in rows {
            let prefixes: Vec<_> = (1..=row.hash_ids.len()).map(|blocks| &row.hash_ids[..blocks]).collect();
            let found = prefixes.iter().take_while(|prefix| cache.contains(prefix)).count() as u64;
            hits += (4 * found).min(row.input_tokens.into());
            cache.retain(|prefix| !prefixes.contains(prefix));
            cache.splice(..0, prefixes);
            cache.truncate(capacity);
        }
        hits
    }

    /// Few times and few ids, so that requests arrive together and share prefixes. Blocks hold four tokens.
    fn row() -> impl Strategy<Value = Row> {
        (0..20i64, prop::collection::vec(0..3u64, 1..6), 0..4u32).prop_map(|(time, hash_ids, short)| Row {
            arrival: Some(time),
            input_tokens: 4 * hash_ids.len() as u32 - short,
            hash_ids,
            ..Row::default()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_size_equals_a_plain_cache(mut rows in prop::collection::vec(row(), 1..40)) {
            let mut prefixes = Prefixes::new(4);
            rows.iter().for_each(|row| prefixes.add(row.arrival.unwrap(), row).unwrap());
            let reuse = prefixes.replay(&[0, 3, 4, 9, 20, 47, 100], 1);
            rows.sort_by_key(|row| row.arrival);
            for point in reuse.lru {
                prop_assert_eq!(point.hit_ratio, plain_hits(&rows, point.cache_tokens as usize / 4) as f64);
            }
            prop_assert_eq!(reuse.ideal_hit_ratio, plain_hits(&rows, reuse.distinct_tokens as usize / 4) as f64);
        }
    }

    #[test]
    fn a_next_turn_hits_the_whole_blocks_of_the_answer() {
        let mut prefixes = Prefixes::new(512);
        let turn = |prompt: u32, output: u32| Row {
            input_tokens: prompt,
            input_ids: (0..prompt).collect(),
            output_ids: (prompt..prompt + output).collect(),
            ..Row::default()
        };
        for row in [turn(20, 30), turn(70, 1), turn(20, 30)] {
            prefixes.add(0, &row).unwrap();
        }
        assert_eq!(prefixes.replay(&[], 1).ideal_hit_ratio, 48.0 + 16.0);
    }
}
