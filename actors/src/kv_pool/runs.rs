//! The prefix index: every cached block, kept in runs.
//!
//! A run is consecutive blocks of one extent that have had the same history, so they are referenced, freed and
//! evicted together until a partial hit splits them. vLLM never merges duplicates, so several runs of one key may
//! cover the same block. They form a ring in the order of registration, and a lookup takes the earliest.

use std::collections::hash_map::Entry;
use std::ops::{Index, IndexMut, Range};

use rustc_hash::FxHashMap;

use crate::policy::eviction::Usage;

pub type RunId = u32;
pub const NONE: RunId = RunId::MAX;

#[derive(Clone, Copy)]
pub struct Run {
    pub key: u64,
    pub start: u32,
    pub end: u32,
    pub references: u32,
    pub usage: Usage,
    /// Neighbours in the free queue, while unreferenced. The one ahead is evicted sooner.
    pub ahead: RunId,
    pub behind: RunId,
    /// Neighbours in the ring of its key. The halves of a split run stay next to each other.
    pub earlier: RunId,
    pub later: RunId,
}

impl Run {
    pub fn blocks(&self) -> u32 {
        self.end - self.start
    }
}

#[derive(Default)]
pub struct Runs {
    runs: Vec<Run>,
    vacant: Vec<RunId>,
    earliest: FxHashMap<u64, RunId>,
}

impl Runs {
    /// The earliest registered copy of the first of `blocks`, and how far it stays the earliest.
    #[inline]
    pub fn find(&self, key: u64, blocks: Range<u32>) -> Option<(RunId, u32)> {
        let first = *self.earliest.get(&key)?;
        let (mut id, mut end) = (first, blocks.end);
        loop {
            let run = &self[id];
            if run.start > blocks.start {
                end = end.min(run.start);
            } else if run.end > blocks.start {
                return Some((id, end.min(run.end)));
            }
            id = run.later;
            if id == first {
                return None;
            }
        }
    }

    /// Registers `blocks` as a new run with one reference.
    #[inline]
    pub fn insert(&mut self, key: u64, blocks: Range<u32>, usage: Usage) -> RunId {
        let Range { start, end } = blocks;
        let id = self.store(Run {
            key,
            start,
            end,
            references: 1,
            usage,
            ahead: NONE,
            behind: NONE,
            earlier: NONE,
            later: NONE,
        });
        match self.earliest.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(id);
                (self[id].earlier, self[id].later) = (id, id);
            }
            Entry::Occupied(entry) => {
                let first = *entry.get();
                self.link_after(self[first].earlier, id);
            }
        }
        id
    }

    /// Whether no run of the same key was registered after this one.
    pub fn is_latest(&self, id: RunId) -> bool {
        let run = &self[id];
        run.later == id || self.earliest[&run.key] == run.later
    }

    /// Cuts a run at block `at`. It keeps the blocks below; those from `at` on become the run returned.
    pub fn split(&mut self, id: RunId, at: u32) -> RunId {
        let upper = self.store(Run { start: at, ..self[id] });
        self[id].end = at;
        self.link_after(id, upper);
        upper
    }

    #[inline]
    pub fn remove(&mut self, id: RunId) {
        let Run { key, earlier, later, .. } = self[id];
        self.vacant.push(id);
        if later == id {
            self.earliest.remove(&key);
            return;
        }
        self[earlier].later = later;
        self[later].earlier = earlier;
        if let Some(first) = self.earliest.get_mut(&key).filter(|first| **first == id) {
            *first = later;
        }
    }

    #[inline]
    fn store(&mut self, run: Run) -> RunId {
        if let Some(id) = self.vacant.pop() {
            self[id] = run;
            return id;
        }
        self.runs.push(run);
        self.runs.len() as RunId - 1
    }

    fn link_after(&mut self, earlier: RunId, id: RunId) {
        let later = self[earlier].later;
        (self[id].earlier, self[id].later) = (earlier, later);
        self[earlier].later = id;
        self[later].earlier = id;
    }
}

impl Index<RunId> for Runs {
    type Output = Run;
    #[inline]
    fn index(&self, id: RunId) -> &Run {
        &self.runs[id as usize]
    }
}

impl IndexMut<RunId> for Runs {
    #[inline]
    fn index_mut(&mut self, id: RunId) -> &mut Run {
        &mut self.runs[id as usize]
    }
}
