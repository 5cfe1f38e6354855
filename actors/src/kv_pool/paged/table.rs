//! The blocks that one sequence uses in one group, of attention layers or of state layers.

use std::ops::Range;

use servesim_sim::plan::KvKind;

use super::attention::AttentionTable;
use super::group::Group;
use super::state::StateTable;
use super::tier::{Piece, Tier};
use crate::protocol::content::Content;

#[derive(Debug)]
pub enum Table {
    Attention(AttentionTable),
    State(StateTable),
}

/// Tokens to be computed.
pub struct Chunk {
    pub tokens: Range<u32>,
    /// The position up to which attention needs room: the chunk's end, plus any lookahead.
    pub reach: u32,
    /// The position within the chunk at which to save the state, if the kernel can.
    pub checkpoint: Option<u32>,
}

/// When a table next changes, in tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// A chunk that ends beyond this may take a block.
    pub room: u32,
    /// A block retires once this many tokens are processed.
    pub expiry: u32,
    /// A block may be cached once this many tokens are known.
    pub registration: u32,
}

impl Table {
    /// A table of the blocks, out of a hit of `hit` tokens, that are needed to continue from `position`. They are not
    /// yet claimed.
    #[inline(always)]
    pub fn hitting(group: &Group, content: &Content, hit: u32, position: u32, tier: &Tier) -> Self {
        let first = group.first_needed(position);
        let slots = first..first.max(hit / group.block_size);
        match group.kind {
            KvKind::State { .. } => {
                Self::State(StateTable::hitting(group, content, slots.end, !slots.is_empty(), tier))
            }
            _ => Self::Attention(AttentionTable::hitting(group, content, slots, tier)),
        }
    }

    #[inline]
    pub fn slots(&self) -> u32 {
        match self {
            Self::Attention(table) => table.held.end,
            Self::State(table) => table.slots,
        }
    }

    pub fn blocks(&self) -> u32 {
        match self {
            Self::Attention(table) => table.held.len() as u32,
            Self::State(table) => table.blocks(),
        }
    }

    #[inline]
    pub fn for_each_piece(&mut self, visit: impl FnMut(&mut Piece)) {
        match self {
            Self::Attention(table) => table.pieces.iter_mut().for_each(visit),
            Self::State(table) => table.pieces().for_each(visit),
        }
    }

    #[inline(always)]
    pub fn limits(&self, group: &Group) -> Limits {
        let tokens = |slots: u32| u64::from(slots) * u64::from(group.block_size);
        let (room, first, registration) = match self {
            Self::Attention(own) => (
                tokens(own.held.end).saturating_sub(group.lookahead.into()),
                own.held.start,
                tokens(own.considered + 1),
            ),
            Self::State(own) if own.scratch < group.scratch => (0, own.first_slot(), own.next_registration(group)),
            Self::State(own) => (tokens(own.slots), own.first_slot(), own.next_registration(group)),
        };
        let [room, expiry, registration] =
            [room, group.expiry(first), registration].map(|at| at.min(u32::MAX.into()) as u32);
        Limits { room, expiry, registration }
    }

    /// The new blocks that computing a chunk takes. A state takes one for the chunk's end, perhaps one for a
    /// checkpoint, and at first its scratch blocks.
    #[inline]
    pub fn shortfall(&self, group: &Group, chunk: &Chunk) -> u32 {
        match self {
            Self::Attention(table) => table.shortfall(group, chunk.reach),
            Self::State(table) => {
                let slots = chunk.tokens.end.div_ceil(group.block_size).saturating_sub(table.slots);
                slots.min(1 + u32::from(group.checkpoint_in(chunk.checkpoint).is_some())) + group.scratch
                    - table.scratch
            }
        }
    }

    /// Adds the blocks of the shortfall, which the caller has allocated. See [`StateTable::grow`] for the rest.
    #[inline(always)]
    pub fn grow(&mut self, group: &Group, chunk: &Chunk, extra: u32, take_spare: impl FnOnce() -> bool) {
        match self {
            Self::Attention(table) => table.held.end += table.shortfall(group, chunk.reach),
            Self::State(table) => table.grow(group, (chunk.tokens.end, chunk.checkpoint), extra, take_spare),
        }
    }

    /// Frees the blocks below `slot`, from the last to the first.
    #[inline]
    pub fn release_below(&mut self, slot: u32, tier: &mut Tier) {
        match self {
            Self::Attention(table) => table.release_below(slot, tier),
            Self::State(table) => table.release_below(slot, tier),
        }
    }

    #[inline]
    pub fn release(&mut self, tier: &mut Tier) {
        self.release_below(u32::MAX, tier);
        if let Self::State(table) = self {
            tier.give_back(std::mem::take(&mut table.scratch));
        }
    }
}
