//! A rank's caches outside its GPUs: its host memory, and the cache that all replicas share.
//!
//! Both are write-through LRU caches of the blocks that the GPU's groups keep. Every copy to or from either crosses the
//! host link.

use std::ops::Range;

use super::lease::Lease;
use super::paged::{Group, Groups};
use super::shared::SharedCache;
use super::store::{Part, Store};
use crate::engine::Engine;
use crate::protocol::content::Content;
use crate::protocol::{CacheChange, Context, ReplicaId};

pub struct Host {
    own: Option<Store>,
    shared: Option<SharedCache>,
    /// The parts that the last write must still send to the shared cache, and how many of their blocks are new there.
    upload: Option<(Vec<Part>, u32)>,
}

impl Host {
    /// None if the engine has neither tier.
    pub fn new(engine: &Engine, keep_journal: bool) -> Option<Self> {
        let own = (engine.host_blocks > 0).then(|| Store::new(engine.host_blocks, keep_journal));
        (own.is_some() || engine.shared_cache.is_some()).then_some(Self { own, shared: None, upload: None })
    }

    pub fn connect(&mut self, shared: SharedCache) {
        self.shared = Some(shared);
    }

    pub fn shared(&self) -> Option<&SharedCache> {
        self.shared.as_ref()
    }

    /// The tokens of a sequence that host memory has.
    pub fn look_up_own(&self, groups: &Groups, content: &Content, tokens: u32) -> u32 {
        self.own.as_ref().map_or(0, |own| own.look_up(groups, content, tokens))
    }

    /// The tokens of a sequence that host memory or the shared cache has.
    pub fn look_up(&self, groups: &Groups, content: &Content, tokens: u32) -> u32 {
        let shared = self.shared.as_ref().map_or(0, |shared| shared.look_up(groups, content, tokens));
        shared.max(self.look_up_own(groups, content, tokens))
    }

    /// Stores the cached blocks among a lease's first `tokens` tokens. Returns how many blocks must be copied from the
    /// GPU. If there are any, [`Self::upload`] must follow.
    pub fn write(&mut self, groups: &Groups, content: &Content, lease: &Lease, tokens: u32) -> u32 {
        let parts = |room| parts(groups, content, lease, tokens, room);
        let own = self.own.as_mut().map_or(0, |own| own.write(&parts(own.capacity())));
        self.upload = self.shared.as_ref().and_then(|shared| shared.offer(parts(shared.capacity())));
        self.upload.as_ref().map_or(own, |(_, blocks)| own.max(*blocks))
    }

    pub fn upload(&mut self, from: ReplicaId, context: &mut Context) {
        if let Some((shared, (parts, blocks))) = self.shared.as_ref().zip(self.upload.take()) {
            shared.upload(from, parts, blocks, context);
        }
    }

    /// A restart empties host memory, and leaves the shared cache alone.
    pub fn flush(&mut self) {
        self.own.iter_mut().for_each(Store::flush);
    }

    /// The changes in host memory since the last call, if a journal is kept.
    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        self.own.as_mut().map(Store::take_journal).unwrap_or_default()
    }
}

/// The cached blocks among a lease's first `tokens` tokens, up to `room` blocks.
fn parts(groups: &Groups, content: &Content, lease: &Lease, tokens: u32, mut room: u32) -> Vec<Part> {
    let mut parts = Vec::with_capacity(content.extent_count());
    for group in groups.iter() {
        for slots in kept_slots(group, lease, groups.cacheable(tokens) / group.block_size) {
            let (start, end) = (slots.start, slots.end.min(slots.start + room));
            room -= end - start;
            let part = |(key, slots): (_, Range<u32>)| Part {
                group: group.number,
                key,
                continues: slots.start > start,
                slots,
            };
            parts.extend(group.extents(content, start..end).map(part));
        }
    }
    parts
}

/// The slots to store. A state group has a state only where a chunk saved one.
fn kept_slots(group: &Group, lease: &Lease, slots: u32) -> Vec<Range<u32>> {
    let Some(sparse) = &lease.sparse else { return std::iter::once(0..slots).collect() };
    if group.is_state() {
        sparse.saved_states.iter().filter(|slot| **slot < slots).map(|slot| *slot..slot + 1).collect()
    } else {
        group.cached_among(0..slots, &sparse.kept).collect()
    }
}
