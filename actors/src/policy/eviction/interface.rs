//! What an eviction policy sees, and what it decides.

pub trait Eviction: Sync {
    /// The lowest rank is evicted first. Among equals it is the block freed first, and a request frees its last block
    /// first.
    fn rank(&self, usage: &Usage) -> u64;

    /// Whether ranks differ at all.
    fn ranks(&self) -> bool {
        true
    }
}

/// A cached block's history. Time is counted in the pool's admissions, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The admission of the request that computed it.
    pub stored: u64,
    pub last_use: u64,
    /// 0 until its first hit.
    pub use_before_last: u64,
    pub hits: u32,
}

impl Usage {
    pub fn new(admission: u64) -> Self {
        Self { stored: admission, last_use: admission, use_before_last: 0, hits: 0 }
    }

    pub fn hit(&mut self, admission: u64) {
        self.use_before_last = std::mem::replace(&mut self.last_use, admission);
        self.hits = self.hits.saturating_add(1);
    }
}
