//! One memory's worth of blocks, following vLLM's block pool.
//!
//! Blocks have no addresses here. vLLM frees a block without an identity to the front of its queue and a cached one
//! to the back, so the blank ones are always taken first, and a count of them is enough.

use std::ops::Range;

use super::free_queue::FreeQueue;
use super::runs::{NONE, RunId, Runs};
use super::{CacheChange, Hit};
use crate::content::{Content, Extent};
use crate::policy::eviction::{Eviction, Usage};

/// The blocks that one request holds.
#[derive(Debug, Default)]
pub struct Lease {
    pub(super) blocks: u32,
    /// The leading blocks that have an identity.
    registered: u32,
    /// The extent that holds the first block without one, or an earlier extent.
    extent: usize,
    /// Each is a run and the block at which it ended when taken. It may have been split since.
    pieces: Vec<(RunId, u32)>,
    admission: u64,
}

impl Lease {
    pub fn blocks(&self) -> u32 {
        self.blocks
    }
}

pub struct Tier {
    capacity: u32,
    /// Unreferenced blocks, and those of them without an identity.
    free: u32,
    blank: u32,
    runs: Runs,
    queue: FreeQueue,
    /// What the last lookup matched, for the claim that may follow it.
    found: Vec<(RunId, Range<u32>)>,
    admissions: u64,
    /// Kept only while somebody listens.
    pub journal: Option<Vec<CacheChange>>,
}

impl Tier {
    pub fn new(capacity: u32, policy: &'static dyn Eviction) -> Self {
        Self {
            capacity,
            free: capacity,
            blank: capacity,
            runs: Runs::default(),
            queue: FreeQueue::new(policy),
            found: Vec::new(),
            admissions: 0,
            journal: None,
        }
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn free(&self) -> u32 {
        self.free
    }

    /// Matches at most `limit` blocks from the start, up to the first miss.
    pub fn look_up(&mut self, content: &Content, limit: u32) -> Hit {
        self.found.clear();
        let mut hit = Hit::default();
        for (key, blocks) in content.prefix(limit) {
            while hit.blocks < blocks.end {
                let Some((id, end)) = self.runs.find(key, hit.blocks..blocks.end) else { return hit };
                if self.runs[id].references > 0 {
                    hit.referenced += end - hit.blocks;
                }
                self.found.push((id, hit.blocks..end));
                hit.blocks = end;
            }
        }
        hit
    }

    /// References what the last lookup matched.
    pub fn claim(&mut self) -> Lease {
        self.admissions += 1;
        let mut lease = Lease { admission: self.admissions, ..Lease::default() };
        let mut found = std::mem::take(&mut self.found);
        for (id, blocks) in found.drain(..) {
            let id = self.isolate(id, &blocks);
            if self.runs[id].references == 0 {
                self.queue.remove(&mut self.runs, id);
                self.free -= blocks.end - blocks.start;
            }
            self.runs[id].references += 1;
            self.runs[id].usage.hit(self.admissions);
            lease.pieces.push((id, blocks.end));
            (lease.blocks, lease.registered) = (blocks.end, blocks.end);
        }
        self.found = found;
        lease
    }

    /// Takes free blocks, evicting cached ones once the blank ones are gone.
    #[inline]
    pub fn allocate(&mut self, blocks: u32) {
        self.free = self.free.checked_sub(blocks).expect("blocks are counted before they are taken");
        if blocks > self.blank {
            self.evict(blocks - self.blank);
        }
        self.blank -= blocks;
    }

    /// Gives an identity to those of the lease's first `blocks` blocks that have none.
    #[inline]
    pub fn register(&mut self, lease: &mut Lease, content: &Content, blocks: u32) {
        debug_assert!(blocks <= lease.blocks);
        while lease.registered < blocks {
            let Extent { key, end } = content.extent(lease.extent);
            if end > lease.registered {
                self.store(lease, content, key, end.min(blocks));
            } else {
                lease.extent += 1;
            }
        }
    }

    /// Drops the lease's references, from its last block to its first.
    pub fn release(&mut self, lease: Lease) {
        self.blank += lease.blocks - lease.registered;
        self.free += lease.blocks - lease.registered;
        for &(first, end) in lease.pieces.iter().rev() {
            let mut id = first;
            while self.runs[id].end < end {
                id = self.runs[id].later;
            }
            loop {
                self.runs[id].references -= 1;
                if self.runs[id].references == 0 {
                    self.free += self.runs[id].blocks();
                    self.queue.push(&mut self.runs, id);
                }
                if id == first {
                    break;
                }
                id = self.runs[id].earlier;
            }
        }
    }

    /// Forgets every block that nobody holds.
    pub fn flush(&mut self) {
        self.evict(self.free - self.blank);
        debug_assert_eq!(self.queue.front(), NONE);
    }

    fn store(&mut self, lease: &mut Lease, content: &Content, key: u64, end: u32) {
        let blocks = lease.registered..end;
        lease.registered = end;
        if let Some(journal) = &mut self.journal {
            journal.push(CacheChange::Stored { key, blocks: blocks.clone(), labels: content.labels.clone() });
        }
        let usage = Usage::new(lease.admission);
        if let Some((id, piece_end)) = lease.pieces.last_mut()
            && let run = &self.runs[*id]
            && (run.key, run.end, run.usage) == (key, blocks.start, usage)
            && self.runs.is_latest(*id)
        {
            (self.runs[*id].end, *piece_end) = (end, end);
        } else {
            lease.pieces.push((self.runs.insert(key, blocks, usage), end));
        }
    }

    fn evict(&mut self, mut blocks: u32) {
        self.blank += blocks;
        while blocks > 0 {
            let id = self.queue.front();
            let run = &mut self.runs[id];
            let taken = blocks.min(run.blocks());
            blocks -= taken;
            run.end -= taken;
            if let Some(journal) = &mut self.journal {
                journal.push(CacheChange::Removed { key: run.key, blocks: run.end..run.end + taken });
            }
            if run.blocks() == 0 {
                self.queue.remove(&mut self.runs, id);
                self.runs.remove(id);
            }
        }
    }

    /// The run that is exactly `blocks`, cut out of `id` or out of what was split from it.
    fn isolate(&mut self, mut id: RunId, blocks: &Range<u32>) -> RunId {
        while self.runs[id].end <= blocks.start {
            id = self.runs[id].later;
        }
        if self.runs[id].start < blocks.start {
            id = self.split(id, blocks.start);
        }
        if self.runs[id].end > blocks.end {
            self.split(id, blocks.end);
        }
        id
    }

    fn split(&mut self, id: RunId, at: u32) -> RunId {
        let upper = self.runs.split(id, at);
        if self.runs[id].references == 0 {
            self.queue.push_ahead_of(&mut self.runs, upper, id);
        }
        upper
    }
}
