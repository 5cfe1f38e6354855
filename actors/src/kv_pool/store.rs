//! An LRU cache of blocks that no sequence references: host memory, or the shared cache.

use std::ops::Range;

use super::paged::{Groups, NewBlocks, PrefixIndex, Tier};
use crate::policy::eviction::Lru;
use crate::protocol::CacheChange;
use crate::protocol::content::Content;

/// Blocks of one extent, in one group.
pub struct Part {
    pub group: u32,
    pub key: u64,
    pub slots: Range<u32>,
    /// Whether these blocks continue the previous part, and so are written again if some of that part is missing.
    pub continues: bool,
}

pub struct Store {
    tier: Tier,
    writes: u64,
}

impl Store {
    pub fn new(blocks: u32, keep_journal: bool) -> Self {
        Self { tier: Tier::new(blocks, &Lru, keep_journal), writes: 0 }
    }

    pub fn capacity(&self) -> u32 {
        self.tier.capacity()
    }

    pub fn look_up(&self, groups: &Groups, content: &Content, tokens: u32) -> u32 {
        groups.look_up(&self.tier, content, tokens).tokens
    }

    /// The number of blocks that a write would add now.
    pub fn lacks(&self, parts: &[Part]) -> u32 {
        count(&missing(parts, |part| self.tier.first_miss(part.key, part.slots.clone())))
    }

    /// Writes `parts`, which must fit, as the most recently used blocks. Returns how many were new.
    pub fn write(&mut self, parts: &[Part]) -> u32 {
        self.writes += 1;
        let mut pieces = Vec::new();
        let missing = missing(parts, |part| {
            self.tier.walk(part.key, part.slots.clone(), |piece| pieces.push((part.group, piece)))
        });
        // Blocks that are already stored are claimed first, so that making room does not evict them.
        pieces.iter_mut().for_each(|(_, piece)| self.tier.claim(piece, self.writes));
        let new_blocks = count(&missing);
        self.tier.allocate(new_blocks);
        let (mut pieces, mut missing) = (pieces.into_iter().peekable(), missing.into_iter().peekable());
        for group in parts.chunk_by(|a, b| a.group == b.group).map(|parts| parts[0].group) {
            let own = std::iter::from_fn(|| pieces.next_if(|(number, _)| *number == group));
            let mut own = own.map(|(_, piece)| piece).collect();
            while let Some(Part { key, slots, .. }) = missing.next_if(|part| part.group == group) {
                self.tier.store(&mut own, NewBlocks { group, key, slots, content: &Content::default() }, self.writes);
            }
            self.tier.release_below(&mut own, u32::MAX);
        }
        new_blocks
    }

    pub fn flush(&mut self) {
        self.tier.flush();
    }

    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        self.tier.take_journal()
    }
}

/// The parts to write: in each series of continuing parts, everything from the first miss on.
fn missing(parts: &[Part], mut first_miss: impl FnMut(&Part) -> u32) -> Vec<Part> {
    let mut is_found = true;
    let rest = parts.iter().filter_map(|part| {
        let start = if is_found || !part.continues { first_miss(part) } else { part.slots.start };
        is_found = start == part.slots.end;
        (!is_found).then_some(Part { slots: start..part.slots.end, ..*part })
    });
    rest.collect()
}

fn count(parts: &[Part]) -> u32 {
    parts.iter().map(|part| part.slots.len() as u32).sum()
}
