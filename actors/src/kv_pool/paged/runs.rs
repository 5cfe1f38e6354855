//! The prefix index: every cached block, kept in runs.
//!
//! A run is consecutive blocks of one extent that the eviction policy cannot tell apart, so they are referenced, freed
//! and evicted together until a partial hit splits them. vLLM never merges duplicates, so several runs may cover the
//! same block, and a lookup takes the earliest registered.
//!
//! The index is a table of linked rings. The low bits of a run's key, which is already a hash, pick the ring, and a
//! ring is in order of registration. A full pool removes a run for each one that it registers, and a general hash map
//! is slow under such churn.

use std::ops::{Index, IndexMut, Range};

use servesim_sim::prefetch;

use crate::policy::eviction::Usage;

pub type RunId = u32;
pub const NONE: RunId = RunId::MAX;

#[derive(Clone, Copy)]
pub struct Run {
    pub key: u64,
    pub start: u32,
    pub end: u32,
    pub references: u32,
    /// If not, only the admission that stored it has used it.
    pub was_hit: bool,
    /// Whether every earlier run of its key ends by its start, so that a search for a window or a state can skip them.
    /// Joining runs can outdate it, but only past an extent's first block, where no full-attention search starts.
    is_past_earlier: bool,
    /// Neighbours in the free queue, while unreferenced. The one ahead is evicted sooner.
    pub ahead: RunId,
    pub behind: RunId,
    /// Neighbours in its ring. The halves of a split run stay next to each other.
    pub earlier: RunId,
    pub later: RunId,
}

impl Run {
    pub fn blocks(&self) -> u32 {
        self.end - self.start
    }
}

/// The table has at least this many rings for each run, so that few rings contain more than one key.
const RINGS_PER_RUN: usize = 4;

pub struct Runs {
    runs: Vec<Run>,
    vacant: Vec<RunId>,
    /// The earliest run of each ring. Their number is a power of two.
    rings: Vec<RunId>,
    /// By run. None unless the eviction policy ranks runs, so that LRU's runs take half as much of the CPU's cache.
    usages: Option<Vec<Usage>>,
}

impl Runs {
    pub fn new(keep_usages: bool) -> Self {
        let (rings, usages) = (vec![NONE; RINGS_PER_RUN], keep_usages.then(Vec::new));
        Self { runs: Vec::new(), vacant: Vec::new(), rings, usages }
    }

    /// Visits the earliest registered copy of each of `blocks`. Stops at the first block that is not cached, and
    /// returns it.
    #[inline]
    pub fn walk(&self, key: u64, mut blocks: Range<u32>, mut visit: impl FnMut(RunId, Range<u32>)) -> u32 {
        let first = self.rings[self.ring_of(key)];
        // No run before this one in the ring has any of the blocks that are left, so none is looked at twice.
        let mut from = first;
        if first != NONE && self[first].end <= blocks.start {
            from = self.latest_first(key).find(|id| self.hides_earlier(*id, blocks.start)).unwrap_or(first);
        }
        let (mut id, mut end) = (from, blocks.end);
        while id != NONE && !blocks.is_empty() {
            let run = &self[id];
            let later = if run.later == first { NONE } else { run.later };
            if run.key != key || run.end <= blocks.start {
                (from, id) = (if from == id { later } else { from }, later);
            } else if run.start > blocks.start {
                (id, end) = (later, end.min(run.start));
            } else {
                end = end.min(run.end);
                visit(id, blocks.start..end);
                (blocks.start, id, end) = (end, from, blocks.end);
            }
        }
        blocks.start
    }

    /// The end of the last of `blocks` that is cached.
    pub fn last_hit(&self, key: u64, blocks: Range<u32>) -> Option<u32> {
        let mut last = None;
        for id in self.latest_first(key).filter(|id| self[*id].start < blocks.end) {
            last = last.max(Some(self[id].end.min(blocks.end)));
            if self[id].is_past_earlier {
                break;
            }
        }
        last.filter(|end| *end > blocks.start)
    }

    /// Registers `blocks` as a new run with one reference.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, Range { start, end }: Range<u32>, admission: u64) -> RunId {
        let (references, was_hit, [ahead, behind, earlier, later]) = (1, false, [NONE; 4]);
        let deciding = self.latest_first(key).find(|id| self[*id].end > start || self[*id].is_past_earlier);
        let is_past_earlier = deciding.is_none_or(|id| self[id].end <= start);
        let id =
            self.store(Run { key, start, end, references, was_hit, is_past_earlier, ahead, behind, earlier, later });
        self.set_usage(id, |_| Usage::new(admission));
        self.append(id);
        id
    }

    /// Starts to load the ring of a key that will be registered soon.
    #[inline]
    pub fn prefetch_ring(&self, key: u64) {
        prefetch(&self.rings[self.ring_of(key)]);
    }

    pub fn usage(&self, id: RunId) -> &Usage {
        &self.usages.as_ref().expect("only a policy that ranks runs asks")[id as usize]
    }

    #[inline]
    pub fn note_hit(&mut self, id: RunId, admission: u64) {
        self[id].was_hit = true;
        self.usages.iter_mut().for_each(|usages| usages[id as usize].hit(admission));
    }

    /// True only if no run of the same key was registered after this one.
    #[inline]
    pub fn is_latest(&self, id: RunId) -> bool {
        self.rings[self.ring_of(self[id].key)] == self[id].later
    }

    /// Whether no run of the same key was registered before this one.
    pub fn is_earliest(&self, id: RunId) -> bool {
        let (key, mut other) = (self[id].key, self.rings[self.ring_of(self[id].key)]);
        while self[other].key != key {
            other = self[other].later;
        }
        other == id
    }

    /// Cuts a run at block `at`. It keeps the blocks below; those from `at` on become the run returned.
    pub fn split(&mut self, id: RunId, at: u32) -> RunId {
        let upper = self.store(Run { start: at, ..self[id] });
        self.set_usage(upper, |usages| usages[id as usize]);
        self[id].end = at;
        self.link_after(id, upper);
        upper
    }

    #[inline]
    pub fn remove(&mut self, id: RunId) {
        let Run { key, earlier, later, .. } = self[id];
        self.vacant.push(id);
        let ring = self.ring_of(key);
        // Most runs are alone in their ring, and then nothing waits for the table to be read.
        if later == id {
            return self.rings[ring] = NONE;
        }
        self[earlier].later = later;
        self[later].earlier = earlier;
        if self.rings[ring] == id {
            self.rings[ring] = later;
        }
    }

    /// The runs of a key, from the latest registered to the earliest.
    #[inline]
    fn latest_first(&self, key: u64) -> impl Iterator<Item = RunId> {
        let first = self.rings[self.ring_of(key)];
        let last = (first != NONE).then(|| self[first].earlier);
        let ring = std::iter::successors(last, move |id| (*id != first).then(|| self[*id].earlier));
        ring.filter(move |id| self[*id].key == key)
    }

    /// Whether no earlier run of the same key has `block` or a later one.
    #[inline]
    fn hides_earlier(&self, id: RunId, block: u32) -> bool {
        self[id].is_past_earlier && self[id].start <= block
    }

    #[inline]
    fn set_usage(&mut self, id: RunId, usage: impl FnOnce(&[Usage]) -> Usage) {
        if let Some(usages) = &mut self.usages {
            let usage = usage(usages);
            usages.resize(self.runs.len(), usage);
            usages[id as usize] = usage;
        }
    }

    #[inline]
    fn ring_of(&self, key: u64) -> usize {
        key as usize & (self.rings.len() - 1)
    }

    #[inline(always)]
    fn append(&mut self, id: RunId) {
        let ring = self.ring_of(self[id].key);
        match self.rings[ring] {
            NONE => (self.rings[ring], self[id].earlier, self[id].later) = (id, id, id),
            first => self.link_after(self[first].earlier, id),
        }
    }

    /// Splits each ring in two, and keeps the order of its runs.
    #[cold]
    fn double_rings(&mut self) {
        let doubled = vec![NONE; 2 * self.rings.len()];
        for first in std::mem::replace(&mut self.rings, doubled).into_iter().filter(|first| *first != NONE) {
            let mut next = Some(first);
            while let Some(id) = next {
                next = Some(self[id].later).filter(|later| *later != first);
                self.append(id);
            }
        }
    }

    #[inline]
    fn store(&mut self, run: Run) -> RunId {
        if let Some(id) = self.vacant.pop() {
            self[id] = run;
            return id;
        }
        if self.runs.len() * RINGS_PER_RUN == self.rings.len() {
            self.double_rings();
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
