//! The KV block pool actor: one replica's blocks, references and prefix index, and its host-memory tier.
//!
//! The GPU tier follows vLLM. The host tier is a write-through LRU cache of whole prefixes.
//! The pool only answers questions; copies between the tiers are timed by the device.

mod free_queue;
mod runs;
mod tier;

use std::ops::Range;
use std::sync::Arc;

use servesim_sim::Ask;
pub use tier::Lease;
use tier::Tier;

use crate::content::{Content, Labels};
use crate::engine::Engine;
use crate::policy::eviction::Lru;

/// How much of a sequence's start is cached on the GPU, among its first `blocks` blocks. Changes nothing.
pub struct LookUp<'a> {
    pub content: &'a Content,
    pub blocks: u32,
}

/// The same question of the host tier.
pub struct LookUpOnHost<'a>(pub LookUp<'a>);

/// Reference the blocks that the last [`LookUp`] found.
pub struct Claim;

/// Grow a lease until it holds `tokens` tokens. Refused, with `false`, if too few blocks are free.
pub struct Allocate<'a> {
    pub lease: &'a mut Lease,
    pub tokens: u32,
}

/// Take blocks for steady decodes, whose leases are brought up to date later by [`Settle`].
pub struct Draw(pub u32);

/// Assign drawn blocks to a lease, until it holds `tokens` tokens.
pub struct Settle<'a> {
    pub lease: &'a mut Lease,
    pub tokens: u32,
}

/// Cache the full blocks within a lease's first `tokens` tokens.
pub struct Register<'a> {
    pub lease: &'a mut Lease,
    pub content: &'a Content,
    pub tokens: u32,
}

/// Keep the full blocks within the first `tokens` tokens on the host. Answered with the number to copy there.
pub struct Offload<'a> {
    pub content: &'a Content,
    pub tokens: u32,
}

pub struct Release(pub Lease);

/// Forget everything cached that nobody holds, as a restart does.
pub struct Flush;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hit {
    pub blocks: u32,
    /// Those that another request holds, and that so take nothing from the free queue.
    pub referenced: u32,
}

/// A cache report: blocks of one extent gained or lost their identity on the GPU.
#[derive(Clone, Debug)]
pub enum CacheChange {
    Stored { key: u64, blocks: Range<u32>, labels: Option<Arc<Labels>> },
    Removed { key: u64, blocks: Range<u32> },
}

pub struct KvPool {
    block_size: u32,
    caching: bool,
    gpu: Tier,
    host: Option<Tier>,
}

impl KvPool {
    pub fn new(engine: &Engine, keep_journal: bool) -> Self {
        let mut gpu = Tier::new(engine.usable_blocks(), engine.eviction);
        gpu.journal = keep_journal.then(Vec::new);
        let host = (engine.host_blocks > 0).then(|| Tier::new(engine.host_blocks, &Lru));
        Self { block_size: engine.block_size, caching: engine.prefix_caching, gpu, host }
    }

    #[inline]
    pub fn free(&self) -> u32 {
        self.gpu.free()
    }

    #[inline]
    pub fn used(&self) -> u32 {
        self.gpu.capacity() - self.gpu.free()
    }

    /// The changes since the last call, if a journal is kept.
    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        self.gpu.journal.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The blocks that a lease lacks to hold `tokens` tokens.
    #[inline]
    pub fn shortfall(&self, lease: &Lease, tokens: u32) -> u32 {
        // Most decodes fit in the block they are in, and need no division.
        let held = u64::from(lease.blocks) * u64::from(self.block_size);
        if u64::from(tokens) <= held { 0 } else { tokens.div_ceil(self.block_size) - lease.blocks }
    }
}

impl Ask<LookUp<'_>> for KvPool {
    type Answer = Hit;
    #[inline]
    fn ask(&mut self, LookUp { content, blocks }: LookUp) -> Hit {
        if self.caching { self.gpu.look_up(content, blocks) } else { Hit::default() }
    }
}

impl Ask<LookUpOnHost<'_>> for KvPool {
    type Answer = u32;
    #[inline]
    fn ask(&mut self, LookUpOnHost(LookUp { content, blocks }): LookUpOnHost) -> u32 {
        self.host.as_mut().map_or(0, |host| host.look_up(content, blocks).blocks)
    }
}

impl Ask<Claim> for KvPool {
    type Answer = Lease;
    #[inline]
    fn ask(&mut self, _: Claim) -> Lease {
        self.gpu.claim()
    }
}

impl Ask<Allocate<'_>> for KvPool {
    type Answer = bool;
    #[inline]
    fn ask(&mut self, Allocate { lease, tokens }: Allocate) -> bool {
        let blocks = self.shortfall(lease, tokens);
        let granted = blocks <= self.gpu.free();
        if granted {
            self.gpu.allocate(blocks);
            lease.blocks += blocks;
        }
        granted
    }
}

impl Ask<Draw> for KvPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Draw(blocks): Draw) {
        self.gpu.allocate(blocks);
    }
}

impl Ask<Settle<'_>> for KvPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Settle { lease, tokens }: Settle) {
        lease.blocks += self.shortfall(lease, tokens);
    }
}

impl Ask<Register<'_>> for KvPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Register { lease, content, tokens }: Register) {
        if self.caching {
            self.gpu.register(lease, content, tokens / self.block_size);
        }
    }
}

impl Ask<Offload<'_>> for KvPool {
    type Answer = u32;
    #[inline]
    fn ask(&mut self, Offload { content, tokens }: Offload) -> u32 {
        let Some(host) = &mut self.host else { return 0 };
        let blocks = (tokens / self.block_size).min(host.capacity());
        let missing = blocks - host.look_up(content, blocks).blocks;
        let mut lease = host.claim();
        host.allocate(missing);
        lease.blocks = blocks;
        host.register(&mut lease, content, blocks);
        host.release(lease);
        missing
    }
}

impl Ask<Release> for KvPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Release(lease): Release) {
        self.gpu.release(lease);
    }
}

impl Ask<Flush> for KvPool {
    type Answer = ();
    fn ask(&mut self, _: Flush) {
        self.gpu.flush();
        self.host.iter_mut().for_each(Tier::flush);
    }
}
