//! The questions that both engines' pools answer. An engine's rules ask its own kind of pool for more.

use servesim_sim::Ask;

use super::host::Host;
use super::paged::Hit;
use super::paged_pool::PagedPool;
use super::questions::{Flush, LookUp, Release};
use super::radix::RadixPool;
use crate::engine::Engine;
use crate::protocol::{CacheChange, RadixCounts};

#[allow(clippy::large_enum_variant, reason = "a rank has one, and follows no pointer to vLLM's")]
pub enum KvPool {
    Paged(PagedPool),
    Radix(Box<RadixPool>),
}

impl KvPool {
    pub fn new(engine: &Engine, keep_journal: bool) -> Self {
        match engine.sglang {
            None => Self::Paged(PagedPool::new(engine, keep_journal)),
            Some(own) => Self::Radix(Box::new(RadixPool::new(engine, own.second_pool, keep_journal))),
        }
    }

    #[inline]
    pub fn paged(&mut self) -> &mut PagedPool {
        let Self::Paged(pool) = self else { unreachable!("only vLLM has tiers and transfers") };
        pool
    }

    /// The blocks that no sequence uses, cached or not.
    #[inline]
    pub fn free(&self) -> u32 {
        match self {
            Self::Paged(pool) => pool.free(),
            Self::Radix(pool) => pool.free(),
        }
    }

    #[inline]
    pub fn used(&self) -> u32 {
        match self {
            Self::Paged(pool) => pool.used(),
            Self::Radix(pool) => pool.used(),
        }
    }

    pub fn radix_counts(&self) -> Option<RadixCounts> {
        if let Self::Radix(pool) = self { Some(pool.counts()) } else { None }
    }

    /// The changes since the last call, if a journal is kept.
    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        match self {
            Self::Paged(pool) => pool.take_journal(),
            Self::Radix(pool) => pool.take_journal(),
        }
    }

    /// None if the pool keeps nothing outside the GPU.
    #[inline]
    pub fn host(&mut self) -> Option<&mut Host> {
        if let Self::Paged(pool) = self { pool.host() } else { None }
    }

    /// The tokens of a sequence that are in host memory, without the shared cache.
    pub fn host_tokens(&self, look_up: LookUp) -> u32 {
        if let Self::Paged(pool) = self { pool.host_tokens(look_up) } else { 0 }
    }
}

impl Ask<LookUp<'_>> for KvPool {
    type Answer = Hit;
    #[inline]
    fn ask(&mut self, look_up: LookUp) -> Hit {
        match self {
            Self::Paged(pool) => pool.ask(look_up),
            Self::Radix(pool) => Hit { tokens: pool.peek(look_up.content, look_up.tokens), junction: 0 },
        }
    }
}

impl Ask<Release<'_>> for KvPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Release(lease): Release) {
        match self {
            Self::Paged(pool) => pool.ask(Release(lease)),
            Self::Radix(pool) => pool.release(lease.hold_mut()),
        }
    }
}

impl Ask<Flush> for KvPool {
    type Answer = ();
    fn ask(&mut self, _: Flush) {
        match self {
            Self::Paged(pool) => pool.ask(Flush),
            Self::Radix(pool) => pool.flush(),
        }
    }
}
