//! Which replicas have cached any block of a key, so that a router need not ask every replica of a large fleet.
//!
//! It may name a replica whose blocks have gone, since evictions within a stretch are noted late. It never leaves out a
//! replica that has them, now or in a view that is `delay` old.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use servesim_sim::{SimTime, Span};
use smallvec::SmallVec;

use super::cache::CacheChange;
use super::ids::ReplicaId;

/// How many blocks of one key a replica has, over all its ranks and memories.
#[derive(Clone, Copy)]
struct Copies {
    replica: ReplicaId,
    blocks: u32,
}

pub struct Directory {
    delay: Span,
    /// In order of replica.
    by_key: FxHashMap<u64, SmallVec<[Copies; 2]>>,
    /// The removals that a delayed view may not show yet, each with its time.
    leaving: VecDeque<(SimTime, u64, Copies)>,
}

impl Directory {
    pub fn new(delay: Span) -> Self {
        Self { delay, by_key: FxHashMap::default(), leaving: VecDeque::new() }
    }

    pub fn note(&mut self, now: SimTime, replica: ReplicaId, changes: &[CacheChange]) {
        for change in changes {
            match change {
                CacheChange::Stored { key, blocks, .. } => {
                    self.add(*key, Copies { replica, blocks: blocks.len() as u32 });
                }
                CacheChange::Removed { key, blocks } => {
                    self.leaving.push_back((now, *key, Copies { replica, blocks: blocks.len() as u32 }));
                }
            }
        }
        while let Some((_, key, copies)) = self.leaving.pop_front_if(|(at, ..)| *at + self.delay <= now) {
            self.remove(key, copies);
        }
    }

    /// None if no replica has a block of `key`.
    #[inline]
    pub fn replicas_with(&self, key: u64) -> Option<impl Iterator<Item = ReplicaId>> {
        Some(self.by_key.get(&key)?.iter().map(|copies| copies.replica))
    }

    fn add(&mut self, key: u64, new: Copies) {
        let all = self.by_key.entry(key).or_default();
        match all.binary_search_by_key(&new.replica, |own| own.replica) {
            Ok(place) => all[place].blocks += new.blocks,
            Err(place) => all.insert(place, new),
        }
    }

    fn remove(&mut self, key: u64, gone: Copies) {
        let Entry::Occupied(mut entry) = self.by_key.entry(key) else { unreachable!("only stored blocks are removed") };
        let all = entry.get_mut();
        let place = all.binary_search_by_key(&gone.replica, |own| own.replica).expect("this replica stored them");
        all[place].blocks -= gone.blocks;
        if all[place].blocks == 0 {
            all.remove(place);
        }
        if all.is_empty() {
            entry.remove();
        }
    }
}
