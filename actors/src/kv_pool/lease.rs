//! The blocks that one sequence uses.

use smallvec::SmallVec;

use super::paged::{Groups, Kept, Limits, Table};
use super::radix::Hold;

#[derive(Debug, Default)]
pub struct Lease {
    /// One table for each group. Empty until the sequence is admitted.
    pub(super) tables: SmallVec<[Table; 1]>,
    /// The smallest limits of any table. Most questions about a decode are answered from these alone.
    pub(super) limits: Limits,
    /// The pool's admission counter when this sequence was admitted.
    pub(super) admission: u64,
    /// None if all groups are of full attention.
    pub(super) sparse: Option<Box<Sparse>>,
    /// The sequence's share of SGLang's pool, which uses none of the other fields.
    hold: Option<Box<Hold>>,
}

/// What the groups of windows and states need to know about a sequence.
#[derive(Debug)]
pub struct Sparse {
    pub kept: Kept,
    /// A chunk that reaches this position is the last of the prefill.
    pub prefill_end: u32,
    /// The free blocks that later admissions must leave for the rest of this prefill.
    pub promised: u32,
    /// The slots with a cached state, ascending. Recorded only if there is a host tier.
    pub saved_states: Vec<u32>,
}

impl Lease {
    /// For a sequence that waits for SGLang's pool.
    pub fn with_hold() -> Self {
        Self { hold: Some(Box::default()), ..Self::default() }
    }

    #[inline]
    pub fn hold(&self) -> &Hold {
        self.hold.as_deref().expect("the lease is of a radix pool")
    }

    #[inline]
    pub fn hold_mut(&mut self) -> &mut Hold {
        self.hold.as_deref_mut().expect("the lease is of a radix pool")
    }

    /// See [`Hit::junction`](super::Hit::junction).
    pub fn junction(&self) -> u32 {
        self.kept().junction
    }

    /// The furthest position at which a chunk can end without a new block.
    #[inline]
    pub fn room(&self) -> u32 {
        self.limits.room
    }

    /// The number of processed tokens at which the sequence next retires a block.
    #[inline]
    pub fn expiry(&self) -> u32 {
        self.limits.expiry
    }

    /// Whether a block within the first `tokens` is still to be cached. Blocks are cached in whole units of a hit, so
    /// with blocks of several sizes, a prompt's last ones wait for the answer to fill their unit.
    #[inline]
    pub fn will_cache_within(&self, tokens: u32) -> bool {
        self.limits.registration <= tokens
    }

    #[inline]
    pub(super) fn kept(&self) -> Kept {
        self.sparse.as_ref().map_or_else(Kept::default, |sparse| sparse.kept)
    }

    /// Must be called after every change to the tables.
    #[inline(always)]
    pub(super) fn update_limits(&mut self, groups: &Groups) {
        let mut limits = Limits { room: u32::MAX, expiry: u32::MAX, registration: u32::MAX };
        for (group, table) in groups.iter().zip(&self.tables) {
            let own = table.limits(group);
            limits.room = limits.room.min(own.room);
            limits.expiry = limits.expiry.min(own.expiry);
            limits.registration = limits.registration.min(own.registration);
        }
        self.limits = Limits { registration: if groups.cache() { limits.registration } else { u32::MAX }, ..limits };
    }
}
