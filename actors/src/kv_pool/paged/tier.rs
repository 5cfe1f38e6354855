//! One memory's worth of blocks, following vLLM's block pool.
//!
//! Blocks have no addresses here. vLLM frees a block without an identity to the front of its queue and a cached one
//! to the back, so the blank ones are always taken first, and a count of them is enough.

use std::ops::Range;

use smallvec::SmallVec;

use super::free_queue::FreeQueue;
use super::lookup::PrefixIndex;
use super::runs::{NONE, RunId, Runs};
use crate::policy::eviction::Eviction;
use crate::protocol::CacheChange;
use crate::protocol::content::Content;

/// Consecutive cached blocks that a sequence references, or is about to.
#[derive(Clone, Debug)]
pub struct Piece {
    /// The run that contains the first block. The run may have been split since the blocks were claimed.
    run: RunId,
    blocks: Range<u32>,
}

/// In ascending order. One piece fits inline, in the room that a `Vec` would take.
pub type Pieces = SmallVec<[Piece; 1]>;

/// Blocks of one extent of `content` that are about to be cached.
pub struct NewBlocks<'a> {
    pub group: u32,
    pub key: u64,
    pub slots: Range<u32>,
    pub content: &'a Content,
}

pub struct Tier {
    capacity: u32,
    /// `free` counts the unreferenced blocks, and `blank` those of them without an identity.
    free: u32,
    blank: u32,
    runs: Runs,
    queue: FreeQueue,
    /// None unless something reads the changes.
    journal: Option<Vec<CacheChange>>,
}

impl Tier {
    pub fn new(capacity: u32, policy: &'static dyn Eviction, keep_journal: bool) -> Self {
        let (runs, queue, journal) = (Runs::new(policy.ranks()), FreeQueue::new(policy), keep_journal.then(Vec::new));
        Self { capacity, free: capacity, blank: capacity, runs, queue, journal }
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn free(&self) -> u32 {
        self.free
    }

    /// The changes since the last call, if a journal is kept.
    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        self.journal.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Visits the cached blocks at the start of `blocks`, and returns their end.
    #[inline]
    pub fn walk(&self, key: u64, blocks: Range<u32>, mut visit: impl FnMut(Piece)) -> u32 {
        self.runs.walk(key, blocks, |run, blocks| visit(Piece { run, blocks }))
    }

    /// How many of a piece's blocks are in the free queue, before it is claimed.
    #[inline]
    pub fn unreferenced(&self, piece: &Piece) -> u32 {
        if self.runs[piece.run].references == 0 { piece.blocks.len() as u32 } else { 0 }
    }

    /// Adds a reference to a piece that `walk` found. Nothing may have been evicted since the walk.
    #[inline]
    pub fn claim(&mut self, Piece { run: id, blocks }: &mut Piece, admission: u64) {
        *id = self.run_starting_at(*id, blocks.start);
        if self.runs[*id].end > blocks.end {
            self.split(*id, blocks.end);
        }
        if self.runs[*id].references == 0 {
            self.queue.remove(&mut self.runs, *id);
            self.free -= blocks.len() as u32;
        }
        let run = &mut self.runs[*id];
        assert!((run.start..run.end) == *blocks, "a hit is claimed before the pool changes");
        run.references += 1;
        self.runs.note_hit(*id, admission);
    }

    /// Joins the runs of a hit that was just claimed in a full-attention group, where no other sequence uses them.
    ///
    /// Windows and states cut a hit short, so each turn stores a second copy of the previous answer. That would leave a
    /// conversation in two more runs after every turn. A hit has the earliest copy of each block, and those stay the
    /// earliest in the key's earliest run.
    pub fn join(&mut self, pieces: &mut Pieces) {
        pieces.dedup_by(|later, kept| {
            let (upper, lower) = (self.runs[later.run], self.runs[kept.run]);
            let is_own = lower.references == 1 && upper.references == 1 && !self.queue.ranks();
            let joins = is_own && (lower.key, lower.end) == (upper.key, upper.start) && self.runs.is_earliest(kept.run);
            if joins {
                (self.runs[kept.run].end, kept.blocks.end) = (upper.end, upper.end);
                self.runs.remove(later.run);
            }
            joins
        });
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

    /// Frees blocks that have no identity.
    #[inline]
    pub fn give_back(&mut self, blocks: u32) {
        self.blank += blocks;
        self.free += blocks;
        assert!(self.free <= self.capacity, "no block is released twice");
    }

    /// Gives an identity to allocated blocks that come after `pieces`, and appends them to `pieces`.
    #[inline(always)]
    pub fn store(&mut self, pieces: &mut Pieces, blocks: NewBlocks, admission: u64) {
        match pieces.last_mut() {
            Some(last) if self.continues(last.run, &blocks) => {
                self.announce(&blocks);
                (self.runs[last.run].end, last.blocks.end) = (blocks.slots.end, blocks.slots.end);
            }
            _ => pieces.push(self.store_apart(blocks, admission)),
        }
    }

    /// Says that blocks of `key` will be stored soon. It changes no result.
    #[inline]
    pub fn expect(&self, key: u64) {
        self.runs.prefetch_ring(key);
    }

    /// Gives an identity to allocated blocks, as a new run.
    #[inline(always)]
    pub fn store_apart(&mut self, blocks: NewBlocks, admission: u64) -> Piece {
        self.announce(&blocks);
        Piece { run: self.runs.insert(blocks.key, blocks.slots.clone(), admission), blocks: blocks.slots }
    }

    /// Whether new blocks can be added to a run that their sequence references. Under LRU the run's past use makes no
    /// difference, so a conversation stays one run however many turns it has. With a log of KV events, each turn is a
    /// run of its own.
    #[inline]
    fn continues(&self, id: RunId, NewBlocks { key, slots, content, .. }: &NewBlocks) -> bool {
        let run = &self.runs[id];
        let usage_is_irrelevant = run.references == 1 && !self.queue.ranks() && content.labels.is_none();
        (run.key, run.end) == (*key, slots.start) && (usage_is_irrelevant || !run.was_hit) && self.runs.is_latest(id)
    }

    #[inline]
    fn announce(&mut self, &NewBlocks { group, key, ref slots, content }: &NewBlocks) {
        if let Some(journal) = &mut self.journal {
            journal.push(CacheChange::Stored { group, key, blocks: slots.clone(), labels: content.labels.clone() });
        }
    }

    /// Drops the references of ascending `pieces` to the blocks below `end`, from the last to the first. Returns the
    /// number of those blocks.
    #[inline]
    pub fn release_below(&mut self, pieces: &mut Pieces, end: u32) -> u32 {
        let (whole, mut released) = (pieces.partition_point(|piece| piece.blocks.end <= end), 0);
        if let Some(piece) = pieces.get_mut(whole).filter(|piece| piece.blocks.start < end) {
            let upper = Piece { run: self.run_starting_at(piece.run, end), blocks: end..piece.blocks.end };
            let lower = std::mem::replace(piece, upper);
            released += self.release(Piece { blocks: lower.blocks.start..end, ..lower });
        }
        for piece in pieces[..whole].iter().rev() {
            released += self.release(piece.clone());
        }
        if whole == pieces.len() {
            pieces.clear()
        } else {
            drop(pieces.drain(..whole))
        }
        released
    }

    /// Evicts every unreferenced block.
    pub fn flush(&mut self) {
        self.evict(self.free - self.blank);
        assert_eq!(self.queue.front(), NONE, "the free queue has only free blocks");
    }

    /// Drops the references to all of a piece, and returns how many blocks it has.
    #[inline(always)]
    pub fn release(&mut self, Piece { run: first, blocks }: Piece) -> u32 {
        let mut id = first;
        while self.runs[id].end < blocks.end {
            id = self.runs[id].later;
        }
        loop {
            self.runs[id].references -= 1;
            if self.runs[id].references == 0 {
                self.free += self.runs[id].blocks();
                self.queue.push(&mut self.runs, id);
            }
            if id == first {
                return blocks.len() as u32;
            }
            id = self.runs[id].earlier;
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

    /// The run that starts at `block`. Splits run `id`, or a run split from it earlier, if necessary.
    #[inline]
    fn run_starting_at(&mut self, mut id: RunId, block: u32) -> RunId {
        while self.runs[id].end <= block {
            id = self.runs[id].later;
        }
        if self.runs[id].start < block { self.split(id, block) } else { id }
    }

    fn split(&mut self, id: RunId, at: u32) -> RunId {
        let upper = self.runs.split(id, at);
        if self.runs[id].references == 0 {
            self.queue.push_ahead_of(&mut self.runs, upper, id);
        }
        upper
    }
}

impl PrefixIndex for Tier {
    #[inline]
    fn first_miss(&self, key: u64, blocks: Range<u32>) -> u32 {
        self.walk(key, blocks, drop)
    }

    #[inline]
    fn last_hit(&self, key: u64, blocks: Range<u32>) -> Option<u32> {
        self.runs.last_hit(key, blocks)
    }
}
