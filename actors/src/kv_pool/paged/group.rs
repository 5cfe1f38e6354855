//! What each kind of layer needs of a sequence's past. A group's table has a *slot* for each block of tokens.

use std::ops::Range;

use servesim_sim::plan::{KvGroup, KvKind};

use crate::engine::Engine;
use crate::protocol::content::Content;

/// Without prefix caching a state stays in one slot, which is longer than any sequence.
const ENDLESS: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// The group's position in the layout.
    pub number: u32,
    pub kind: KvKind,
    pub block_size: u32,
    /// vLLM's estimate of the most blocks that one sequence uses in this group.
    pub peak: u32,
    /// Whether the group caches every block, and frees none before the sequence ends.
    pub keeps_all: bool,
    /// For speculation: extra tokens of room in attention, and extra blocks for states.
    pub lookahead: u32,
    pub scratch: u32,
    /// How many of the content's blocks make one block of this group.
    stride: u32,
}

/// The positions, in tokens, at which a sequence leaves its windows and states in the cache. Zero means no position.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kept {
    pub prompt_end: u32,
    /// Where the same prompt would resume, if that is earlier because a hit drops its last block.
    pub resent_prompt_end: u32,
    /// Where the sequence diverged from a prefix that only the full-attention groups had cached.
    pub junction: u32,
    /// The end of the prompt's last whole trace block.
    pub trace_block_end: u32,
    /// Every multiple of this interval is kept too.
    pub interval: u32,
}

impl Kept {
    fn first_after(&self, position: u32) -> Option<u32> {
        let multiple = position.checked_div(self.interval).and_then(|past| (past + 1).checked_mul(self.interval));
        [self.prompt_end, self.resent_prompt_end, self.junction, self.trace_block_end]
            .into_iter()
            .chain(multiple)
            .filter(|at| *at > position)
            .min()
    }
}

impl Group {
    pub fn new(number: u32, group: &KvGroup, engine: &Engine) -> Self {
        let (layout, is_state) = (&engine.kv, matches!(group.kind, KvKind::State { .. }));
        Self {
            number,
            kind: group.kind,
            block_size: if is_state && !layout.enable_prefix_caching { ENDLESS } else { group.block_size },
            keeps_all: group.kind == KvKind::Full && layout.enable_prefix_caching,
            lookahead: engine.lookahead(),
            scratch: if is_state { engine.drafts() } else { 0 },
            peak: layout.peak_blocks(group).try_into().unwrap_or(u32::MAX),
            stride: group.block_size / layout.hash_block_size(),
        }
    }

    #[inline]
    pub fn is_state(&self) -> bool {
        matches!(self.kind, KvKind::State { .. })
    }

    /// A chunk's checkpoint, if its kernel can save one.
    #[inline]
    pub fn checkpoint_in(&self, checkpoint: Option<u32>) -> Option<u32> {
        checkpoint.filter(|_| self.kind == KvKind::State { checkpoints: true })
    }

    /// The first slot that a sequence needs in order to continue from `position`.
    #[inline]
    pub fn first_needed(&self, position: u32) -> u32 {
        match self.kind {
            KvKind::Full => 0,
            KvKind::Sliding { window } => position.saturating_sub(window - 1) / self.block_size,
            KvKind::Chunked { chunk } => position / chunk * chunk / self.block_size,
            KvKind::State { .. } => position.saturating_sub(1) / self.block_size,
        }
    }

    /// The first position that no longer needs `slot`.
    #[inline]
    pub fn expiry(&self, slot: u32) -> u64 {
        let end = u64::from(slot + 1) * u64::from(self.block_size);
        match self.kind {
            KvKind::Full => u64::from(u32::MAX),
            KvKind::Sliding { window } => end + u64::from(window - 1),
            KvKind::Chunked { chunk } => end.next_multiple_of(chunk.into()),
            KvKind::State { .. } => end + 1,
        }
    }

    /// The `slots` that this group caches, in ascending ranges.
    #[inline]
    pub fn cached_among(&self, mut slots: Range<u32>, kept: &Kept) -> impl Iterator<Item = Range<u32>> {
        std::iter::from_fn(move || {
            let mut next = Some(slots.clone()).filter(|slots| !slots.is_empty())?;
            if let KvKind::Sliding { .. } | KvKind::State { .. } = self.kind {
                let position = kept.first_after(slots.start * self.block_size)?;
                next = self.first_needed(position).max(slots.start)..(position / self.block_size).min(slots.end);
            }
            slots.start = next.end;
            Some(next)
        })
        .filter(|slots| !slots.is_empty())
    }

    /// The cache key and the slots of each extent within `slots`.
    #[inline]
    pub fn extents(&self, content: &Content, slots: Range<u32>) -> impl Iterator<Item = (u64, Range<u32>)> {
        content.extents(slots, self.stride).map(|(key, slots)| (self.own_key(key), slots))
    }

    /// The cache key and the slots of the last extent below `end`, which must not be zero.
    #[inline]
    pub fn extent_before(&self, content: &Content, end: u32) -> (u64, Range<u32>) {
        let (key, start) = content.extent_of(end - 1, self.stride);
        (self.own_key(key), start..end)
    }

    #[inline]
    fn own_key(&self, key: u64) -> u64 {
        key ^ u64::from(self.number).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
