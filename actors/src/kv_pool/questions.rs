//! The questions that a KV pool answers.

use std::ops::Range;

use super::lease::Lease;
use super::paged::Hit;
use crate::protocol::Job;
use crate::protocol::content::Content;

/// What the GPU has cached of a sequence of `tokens` tokens. Answered with a [`Hit`], which is valid until the pool
/// next changes. Changes nothing.
#[derive(Clone, Copy)]
pub struct LookUp<'a> {
    pub content: &'a Content,
    pub tokens: u32,
}

/// The tokens of the sequence that the host tier or the shared cache has.
pub struct CachedOnHost<'a>(pub LookUp<'a>);

/// A scheduling pass begins.
pub struct BeginPass;

/// Reference a hit, and allocate the blocks for a chunk from `computed` to `taken` tokens. Refused, with None, if a
/// chunk up to `tested` tokens would not fit, or if the hit's state is being computed in this pass.
pub struct Admit<'a> {
    pub job: &'a Job,
    pub hit: Hit,
    /// The hit's tokens, or those of a logged hit, which need blocks of their own.
    pub computed: u32,
    pub taken: u32,
    pub tested: u32,
    /// Whether the watermark's blocks must stay free too.
    pub keeps_watermark: bool,
}

/// Admit a sequence whose KV up to `loaded` tokens will be copied in. Only the full-attention groups allocate blocks
/// beyond that. The blocks that the other groups will need are promised. The answer includes the blocks to copy.
pub struct AdmitToLoad<'a> {
    pub admit: Admit<'a>,
    pub loaded: u32,
}

/// Free the blocks that no token from `processed` on can need.
pub struct Retire<'a> {
    pub lease: &'a mut Lease,
    pub processed: u32,
}

/// Take the blocks for computing `chunk`. Refused, with `false`, if too few are free.
pub struct Allocate<'a> {
    pub lease: &'a mut Lease,
    pub chunk: Range<u32>,
}

/// Take blocks for the cohort, whose members' leases are brought up to date later by [`Settle`].
pub struct Draw(pub u32);

/// Assign drawn blocks to a lease, until it has room for a chunk that ends at `tokens`.
pub struct Settle<'a> {
    pub lease: &'a mut Lease,
    pub tokens: u32,
}

/// Cache the full blocks within a lease's first `tokens` tokens, as far as each group keeps them.
pub struct Register<'a> {
    pub lease: &'a mut Lease,
    pub content: &'a Content,
    pub tokens: u32,
}

/// Store a lease's cached blocks on the host too. Answered with the number of blocks to copy there.
pub struct Offload<'a> {
    pub lease: &'a Lease,
    pub content: &'a Content,
    pub tokens: u32,
}

/// Free all of a lease's blocks.
pub struct Release<'a>(pub &'a mut Lease);

/// Evict every unreferenced cached block, as a restart does.
pub struct Flush;
