//! One memory's cached blocks, according to the reports received so far.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::kv_pool::PrefixIndex;
use crate::protocol::CacheChange;

#[derive(Default)]
pub struct ReportedCache {
    /// For each key, the blocks at which the number of cached copies changes, ascending, and by how much. The number is
    /// negative while a removal has overtaken the report of its store.
    edges: FxHashMap<u64, SmallVec<[(u32, i32); 2]>>,
}

impl ReportedCache {
    pub fn apply(&mut self, change: CacheChange) {
        let (key, blocks, copies) = match change {
            CacheChange::Stored { key, blocks, .. } => (key, blocks, 1),
            CacheChange::Removed { key, blocks } => (key, blocks, -1),
        };
        let new = [(blocks.start, copies), (blocks.end, -copies)];
        let mut entry = match self.edges.entry(key) {
            _ if blocks.is_empty() => return,
            Entry::Vacant(entry) => {
                entry.insert(new.into());
                return;
            }
            Entry::Occupied(entry) => entry,
        };
        let edges = entry.get_mut();
        // The edge that may vanish goes first, so that the usual two stay inline.
        for (block, change) in if copies < 0 { [new[1], new[0]] } else { new } {
            match edges.binary_search_by_key(&block, |edge| edge.0) {
                Ok(place) if edges[place].1 == -change => drop(edges.remove(place)),
                Ok(place) => edges[place].1 += change,
                Err(place) => edges.insert(place, (block, change)),
            }
        }
        if edges.is_empty() {
            entry.remove();
        }
    }

    /// The ranges of a key's blocks that are cached, ascending.
    fn ranges(&self, key: u64) -> impl Iterator<Item = Range<u32>> {
        let (mut edges, mut copies) = (self.edges.get(&key).map_or(&[][..], |edges| edges).iter(), 0);
        std::iter::from_fn(move || {
            let mut next_where = |is_cached: bool| {
                edges.find_map(|(block, change)| {
                    copies += change;
                    ((copies > 0) == is_cached).then_some(*block)
                })
            };
            Some(next_where(true)?..next_where(false)?)
        })
    }
}

impl PrefixIndex for ReportedCache {
    fn first_miss(&self, key: u64, blocks: Range<u32>) -> u32 {
        let cached = self.ranges(key).find(|cached| cached.contains(&blocks.start));
        cached.map_or(blocks.start, |cached| cached.end.min(blocks.end))
    }

    fn last_hit(&self, key: u64, blocks: Range<u32>) -> Option<u32> {
        let cached = self.ranges(key).take_while(|cached| cached.start < blocks.end).last()?;
        (cached.end > blocks.start).then_some(cached.end.min(blocks.end))
    }
}
