//! The blocks that one sequence uses in a group of attention layers: one in every slot that it still needs.

use std::ops::Range;

use super::group::{Group, Kept};
use super::tier::{NewBlocks, Pieces, Tier};
use crate::protocol::content::Content;

#[derive(Debug)]
pub struct AttentionTable {
    pub held: Range<u32>,
    /// The slots below this were already considered for caching. Each slot is considered once.
    pub considered: u32,
    /// The blocks that have an identity, ascending.
    pub pieces: Pieces,
}

impl AttentionTable {
    /// A table of the cached blocks in `slots`. The blocks are not yet claimed.
    #[inline]
    pub fn hitting(group: &Group, content: &Content, slots: Range<u32>, tier: &Tier) -> Self {
        let mut pieces = Pieces::with_capacity(if group.keeps_all { content.extent_count() } else { 0 });
        for (key, slots) in group.extents(content, slots.clone()) {
            let end = tier.walk(key, slots.clone(), |piece| pieces.push(piece));
            assert_eq!(end, slots.end, "a hit is taken before the pool changes");
        }
        Self { considered: slots.end, held: slots, pieces }
    }

    /// The number of new blocks needed to have room for `tokens`.
    #[inline]
    pub fn shortfall(&self, group: &Group, tokens: u32) -> u32 {
        tokens.div_ceil(group.block_size).saturating_sub(self.held.end)
    }

    /// Caches the blocks that end within `tokens` tokens, if the group keeps them.
    #[inline]
    pub fn register(
        &mut self,
        (group, content, kept): (&Group, &Content, &Kept),
        tokens: u32,
        admission: u64,
        tier: &mut Tier,
    ) {
        let new = self.considered..tokens / group.block_size;
        if new.is_empty() {
            return;
        }
        assert!(new.end <= self.held.end, "only blocks that are held get an identity");
        self.considered = new.end;
        for slots in group.cached_among(new.start.max(self.held.start)..new.end, kept) {
            if content.extent_count() > 2 && slots.len() > 1 {
                group.extents(content, slots.clone()).for_each(|(key, _)| tier.expect(key));
            }
            for (key, slots) in group.extents(content, slots) {
                tier.store(&mut self.pieces, NewBlocks { group: group.number, key, slots, content }, admission);
            }
        }
    }

    /// Frees the blocks below `slot`, from the last to the first.
    #[inline]
    pub fn release_below(&mut self, slot: u32, tier: &mut Tier) {
        let slot = slot.clamp(self.held.start, self.held.end);
        let cached = if self.pieces.is_empty() { 0 } else { tier.release_below(&mut self.pieces, slot) };
        tier.give_back(slot - std::mem::replace(&mut self.held.start, slot) - cached);
    }
}
