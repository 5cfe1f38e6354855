//! llm-d's guess at the replicas' caches: for each, an LRU list of the blocks that it was sent.
//!
//! A prompt's blocks are refreshed from first to last, so its start is evicted before its end. Blocks of one key that
//! were refreshed together are kept as one run.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::protocol::ReplicaId;

struct Run {
    replica: ReplicaId,
    /// The run's id in the replica's list.
    stamp: u32,
    blocks: Range<u32>,
}

#[derive(Default)]
struct List {
    /// The keys and stamps of the replica's runs, the least recent first. Entries of removed runs are skipped.
    order: VecDeque<(u64, u32)>,
    runs: usize,
    blocks: u32,
    last_stamp: u32,
}

pub struct Index {
    capacity: u32,
    runs: FxHashMap<u64, SmallVec<[Run; 1]>>,
    /// For each replica: its LRU list, and its matched blocks at the last lookup.
    lists: Vec<List>,
    matched: Vec<u32>,
}

impl Index {
    pub fn new(capacity: u32) -> Self {
        Self { capacity, runs: FxHashMap::default(), lists: Vec::new(), matched: Vec::new() }
    }

    /// For each replica, how many of the prompt's blocks it has, before the first block that no replica has.
    pub fn matches(&mut self, prompt: &[(u64, Range<u32>)]) -> &[u32] {
        self.matched.clear();
        self.matched.resize(self.lists.len(), 0);
        for (key, blocks) in prompt {
            let Some(runs) = self.runs.get(key) else { break };
            let mut miss = blocks.start;
            while miss < blocks.end
                && let Some(end) = runs.iter().filter(|run| run.blocks.contains(&miss)).map(|run| run.blocks.end).max()
            {
                miss = end.min(blocks.end);
            }
            for run in runs {
                self.matched[run.replica.index()] += run.blocks.end.min(miss).saturating_sub(run.blocks.start);
            }
            if miss < blocks.end {
                break;
            }
        }
        &self.matched
    }

    pub fn add(&mut self, replica: ReplicaId, prompt: &[(u64, Range<u32>)]) {
        if replica.index() >= self.lists.len() {
            self.lists.resize_with(replica.index() + 1, List::default);
        }
        let list = &mut self.lists[replica.index()];
        for (key, blocks) in prompt {
            let runs = self.runs.entry(*key).or_default();
            // A key's blocks start at the same one in every prompt, so an older run can lose only its front.
            runs.retain(|run| {
                if run.replica == replica && run.blocks.start < blocks.end {
                    list.blocks -= run.blocks.end.min(blocks.end) - run.blocks.start;
                    list.runs -= usize::from(run.blocks.end <= blocks.end);
                    run.blocks.start = blocks.end;
                }
                !run.blocks.is_empty()
            });
            list.last_stamp = list.last_stamp.wrapping_add(1);
            runs.push(Run { replica, stamp: list.last_stamp, blocks: blocks.clone() });
            list.order.push_back((*key, list.last_stamp));
            (list.runs, list.blocks) = (list.runs + 1, list.blocks + blocks.len() as u32);
        }
        if list.order.len() > 2 * list.runs + 64 {
            let is_there = |runs: &[Run], stamp| runs.iter().any(|run| (run.replica, run.stamp) == (replica, stamp));
            list.order.retain(|(key, stamp)| self.runs.get(key).is_some_and(|runs| is_there(runs, *stamp)));
        }
        self.shrink(replica, self.capacity);
    }

    pub fn forget(&mut self, replica: ReplicaId) {
        if replica.index() < self.lists.len() {
            self.shrink(replica, 0);
        }
    }

    fn shrink(&mut self, replica: ReplicaId, capacity: u32) {
        let list = &mut self.lists[replica.index()];
        while list.blocks > capacity {
            let (key, stamp) = list.order[0];
            if let Entry::Occupied(mut entry) = self.runs.entry(key)
                && let Some(place) = entry.get().iter().position(|run| (run.replica, run.stamp) == (replica, stamp))
            {
                let runs = entry.get_mut();
                let evicted = (list.blocks - capacity).min(runs[place].blocks.len() as u32);
                runs[place].blocks.start += evicted;
                list.blocks -= evicted;
                if !runs[place].blocks.is_empty() {
                    return;
                }
                runs.swap_remove(place);
                list.runs -= 1;
                if runs.is_empty() {
                    entry.remove();
                }
            }
            list.order.pop_front();
        }
    }
}
