//! The KV that is on its way to or from a replica.

use std::collections::{BTreeMap, VecDeque};

use servesim_sim::{Ask, Key};

use crate::kv_pool::{KvPool, Lease, Release};

#[derive(Default)]
pub struct Transfers {
    /// The sequences whose KV has arrived but that do not run yet, each with the number of its admission, ascending.
    loaded: VecDeque<(u64, Key)>,
    /// Blocks that outlive their sequence, until a copy from or into them is over.
    pinned: BTreeMap<Key, Lease>,
}

impl Transfers {
    /// The loaded sequence whose load began first.
    #[inline]
    pub fn first_loaded(&self) -> Option<Key> {
        self.loaded.front().map(|(_, key)| *key)
    }

    pub fn add_loaded(&mut self, key: Key, admission: u64) {
        self.loaded.insert(self.loaded.partition_point(|(other, _)| *other < admission), (admission, key));
    }

    pub fn remove_loaded(&mut self, key: Key) {
        let place = self.loaded.iter().position(|(_, other)| *other == key).expect("it is loaded");
        self.loaded.remove(place);
    }

    pub fn has_pinned(&self) -> bool {
        !self.pinned.is_empty()
    }

    pub fn pin(&mut self, key: Key, lease: Lease) {
        assert!(self.pinned.insert(key, lease).is_none(), "a sequence has one lease");
    }

    /// Frees a sequence's pinned blocks, unless a failure has freed them already.
    pub fn unpin(&mut self, key: Key, pool: &mut KvPool) {
        if let Some(mut lease) = self.pinned.remove(&key) {
            pool.ask(Release(&mut lease));
        }
    }

    pub fn unpin_all(&mut self, pool: &mut KvPool) {
        std::mem::take(&mut self.pinned).into_values().for_each(|mut lease| pool.ask(Release(&mut lease)));
    }
}
