//! The blocks that one sequence uses in a group of state layers. Each block contains a whole state, so most slots are
//! empty.

use super::group::{Group, Kept};
use super::tier::{NewBlocks, Piece, Tier};
use crate::protocol::content::Content;

#[derive(Debug)]
pub struct StateTable {
    /// The number of slots. The running state is in the last one.
    pub slots: u32,
    /// In ascending order of slot.
    held: Vec<State>,
    /// The blocks for the states after each draft token, which have no slot.
    pub scratch: u32,
}

#[derive(Debug)]
struct State {
    slot: u32,
    cache: Cache,
}

#[derive(Debug)]
enum Cache {
    /// Considered for caching once the tokens up to its slot's end are known.
    Later,
    /// Considered for caching at once, as the state after this many tokens.
    Checkpoint(u32),
    Never,
    Cached(Piece),
}

impl StateTable {
    /// A table of `slots` slots. If `is_hit`, the last slot has the cached state, which is not yet claimed.
    pub fn hitting(group: &Group, content: &Content, slots: u32, is_hit: bool, tier: &Tier) -> Self {
        let mut held = Vec::new();
        if is_hit {
            let (key, _) = group.extent_before(content, slots);
            tier.walk(key, slots - 1..slots, |piece| held.push(State { slot: slots - 1, cache: Cache::Cached(piece) }));
            assert_eq!(held.len(), 1, "a hit is taken before the pool changes");
        }
        Self { slots, held, scratch: 0 }
    }

    pub fn blocks(&self) -> u32 {
        self.held.len() as u32 + self.scratch
    }

    pub fn first_slot(&self) -> u32 {
        self.held.first().map_or(self.slots, |state| state.slot)
    }

    pub fn pieces(&mut self) -> impl Iterator<Item = &mut Piece> {
        self.held.iter_mut().filter_map(|state| match &mut state.cache {
            Cache::Cached(piece) => Some(piece),
            _ => None,
        })
    }

    /// The fewest known tokens with which [`Self::register`] has something to do.
    #[inline(never)]
    pub fn next_registration(&self, group: &Group) -> u64 {
        let due = self.held.iter().filter_map(|state| match state.cache {
            Cache::Later => Some(u64::from(state.slot + 1) * u64::from(group.block_size)),
            Cache::Checkpoint(_) => Some(0),
            Cache::Never | Cache::Cached(_) => None,
        });
        due.min().unwrap_or(u64::MAX)
    }

    /// Adds the blocks for a chunk with this end and checkpoint. If it passes over the position `extra`, it gets a block
    /// there too, if `take_spare` grants one.
    #[inline(never)]
    pub fn grow(
        &mut self,
        group: &Group,
        (end, checkpoint): (u32, Option<u32>),
        extra: u32,
        take_spare: impl FnOnce() -> bool,
    ) {
        self.scratch = group.scratch;
        let slots = end.div_ceil(group.block_size);
        let checkpoint = group.checkpoint_in(checkpoint).filter(|_| slots >= self.slots + 2);
        let skipped = self.slots + 1..slots - u32::from(checkpoint.is_some());
        if skipped.contains(&(extra / group.block_size)) && checkpoint != Some(extra) && take_spare() {
            self.push(extra / group.block_size - 1, None);
        }
        if checkpoint.is_some() {
            self.push(slots - 2, checkpoint);
        }
        if slots > self.slots {
            self.push(slots - 1, None);
        }
    }

    /// Puts a newly allocated block into a later slot, for the running state or for a checkpoint at a position.
    fn push(&mut self, slot: u32, checkpoint: Option<u32>) {
        assert!(slot >= self.slots, "a slot is filled once");
        self.held.push(State { slot, cache: checkpoint.map_or(Cache::Later, Cache::Checkpoint) });
        self.slots = slot + 1;
    }

    /// Caches the states at kept positions within `tokens` tokens, and calls `stored` with each one's key and slot.
    pub fn register(
        &mut self,
        (group, content, kept): (&Group, &Content, &Kept),
        tokens: u32,
        admission: u64,
        tier: &mut Tier,
        mut stored: impl FnMut(u64, u32),
    ) {
        for State { slot, cache } in &mut self.held {
            let (end, kept) = match *cache {
                Cache::Later if *slot < tokens / group.block_size => (*slot + 1, *kept),
                Cache::Checkpoint(position) => (position / group.block_size, Kept { resent_prompt_end: 0, ..*kept }),
                _ => continue,
            };
            *cache = Cache::Never;
            if group.cached_among(end - 1..end, &kept).next().is_some() {
                let (key, _) = group.extent_before(content, end);
                let blocks = NewBlocks { group: group.number, key, slots: end - 1..end, content };
                *cache = Cache::Cached(tier.store_apart(blocks, admission));
                stored(key, end - 1);
            }
        }
    }

    /// Frees the blocks below `slot`, from the last to the first.
    pub fn release_below(&mut self, slot: u32, tier: &mut Tier) {
        for state in self.held.drain(..self.held.partition_point(|state| state.slot < slot)).rev() {
            match state.cache {
                Cache::Cached(piece) => drop(tier.release(piece)),
                _ => tier.give_back(1),
            }
        }
    }
}
