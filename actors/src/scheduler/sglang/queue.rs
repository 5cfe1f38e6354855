//! The waiting queue, and its ranking before each attempt at a prefill. A ranking walks the tree, and so changes it.

use std::cmp::Reverse;
use std::collections::VecDeque;

use servesim_sim::Key;

use crate::kv_pool::RadixPool;
use crate::scheduler::sequences::Sequences;

/// With more requests waiting, `lpm` falls back to `fcfs`. `fcfs` refreshes the prefixes of at most this many.
const MOST_RANKED: usize = 128;
/// The `fcfs` rankings from one refresh of the waiting prefixes to the next.
const REFRESH_INTERVAL: u32 = 32;
/// A request whose hit is at most this long is held back, if an earlier request starts with the same tokens up to this
/// length.
const SHARED_START: u32 = 32;

pub struct Queue {
    pub keys: VecDeque<Key>,
    longest_prefix_first: bool,
    plain_rankings: u32,
}

impl Queue {
    pub fn new(longest_prefix_first: bool) -> Self {
        Self { keys: VecDeque::new(), longest_prefix_first, plain_rankings: 0 }
    }

    /// Requests that time out have mostly waited longest, so the search is short.
    pub fn remove(&mut self, key: Key) {
        self.keys.remove(self.keys.iter().position(|other| *other == key).expect("it waits"));
    }

    #[inline]
    pub fn rank(&mut self, sequences: &Sequences, pool: &mut RadixPool) {
        if self.keys.is_empty() {
            return;
        }
        if self.longest_prefix_first && self.keys.len() <= MOST_RANKED {
            return self.sort_by_hit(sequences, pool);
        }
        if self.plain_rankings == 0 {
            for job in self.keys.iter().take(MOST_RANKED).rev().map(|key| &sequences[*key].job) {
                pool.walk(job, job.num_tokens);
            }
        }
        self.plain_rankings = (self.plain_rankings + 1) % REFRESH_INTERVAL;
    }

    fn sort_by_hit(&mut self, sequences: &Sequences, pool: &mut RadixPool) {
        let mut starts = Vec::new();
        let ranks = self.keys.iter().map(|&key| {
            let job = &sequences[key].job;
            let found = pool.walk(job, job.num_tokens);
            let is_checked = found.tokens <= SHARED_START && job.num_tokens >= SHARED_START;
            let start = job.content.segments(SHARED_START).last().filter(|_| is_checked).map(|(key, _)| key);
            let is_held_back = start.is_some_and(|start| starts.contains(&start));
            starts.extend(start.filter(|_| !is_held_back));
            (Reverse((!is_held_back).then_some(found.tokens.min(job.num_tokens - 1))), key)
        });
        let mut ranks: Vec<_> = ranks.collect();
        ranks.sort_by_key(|(rank, _)| *rank);
        self.keys.iter_mut().zip(ranks).for_each(|(place, (_, key))| *place = key);
    }
}
