//! The prefix cache that all replicas read and write, as LMCache's and Mooncake's stores are.
//!
//! Each replica has its own link to it, on which uploads queue in one direction and fetches in the other. Blocks can be
//! found once their upload has arrived. The store's own bandwidth is no limit, and it never fails.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use servesim_sim::{Phase, SimTime};

use super::paged::Groups;
use super::store::{Part, Store};
use crate::engine::SharedTier;
use crate::protocol::content::Content;
use crate::protocol::{Context, Message, ReplicaId, ReplicaMessage};

/// Every rank has a handle to the one cache.
#[derive(Clone)]
pub struct SharedCache(Rc<RefCell<State>>);

struct State {
    tier: SharedTier,
    store: Store,
    links: FxHashMap<ReplicaId, Link>,
}

#[derive(Default)]
struct Link {
    /// When each direction is free.
    up: SimTime,
    down: SimTime,
    /// The uploads under way, each with its arrival time, ascending.
    uploads: VecDeque<(SimTime, Vec<Part>)>,
}

impl SharedTier {
    /// Queues a copy on one direction of a link, and returns when it has arrived.
    fn carry(&self, free: &mut SimTime, blocks: u32, now: SimTime) -> SimTime {
        *free = now.max(*free) + self.bandwidth.time_for(u64::from(blocks) * self.block_bytes);
        *free + self.latency
    }
}

impl SharedCache {
    pub fn new(tier: SharedTier) -> Self {
        Self(Rc::new(RefCell::new(State { tier, store: Store::new(tier.blocks, false), links: FxHashMap::default() })))
    }

    pub(super) fn capacity(&self) -> u32 {
        self.0.borrow().store.capacity()
    }

    pub(super) fn look_up(&self, groups: &Groups, content: &Content, tokens: u32) -> u32 {
        self.0.borrow().store.look_up(groups, content, tokens)
    }

    /// If the cache has all these blocks, marks them as used. Otherwise returns them, with the number to upload.
    pub(super) fn offer(&self, parts: Vec<Part>) -> Option<(Vec<Part>, u32)> {
        let store = &mut self.0.borrow_mut().store;
        let blocks = store.lacks(&parts);
        if blocks == 0 {
            store.write(&parts);
        }
        (blocks > 0).then_some((parts, blocks))
    }

    pub(super) fn upload(&self, from: ReplicaId, parts: Vec<Part>, blocks: u32, context: &mut Context) {
        let State { tier, links, .. } = &mut *self.0.borrow_mut();
        let link = links.entry(from).or_default();
        let arrival = tier.carry(&mut link.up, blocks, context.now());
        link.uploads.push_back((arrival, parts));
        context.queue.tell_at(arrival, Phase::Complete, Message::Replica(from, ReplicaMessage::Uploaded));
    }

    pub fn finish_uploads(&self, from: ReplicaId, now: SimTime) {
        let State { store, links, .. } = &mut *self.0.borrow_mut();
        let link = links.entry(from).or_default();
        while let Some((_, parts)) = link.uploads.pop_front_if(|(arrival, _)| *arrival <= now) {
            store.write(&parts);
        }
    }

    /// Returns when the blocks have arrived.
    pub fn fetch(&self, to: ReplicaId, blocks: u32, now: SimTime) -> SimTime {
        let State { tier, links, .. } = &mut *self.0.borrow_mut();
        tier.carry(&mut links.entry(to).or_default().down, blocks, now)
    }

    /// A replica has failed, and its copies under way are lost.
    pub fn disconnect(&self, replica: ReplicaId) {
        self.0.borrow_mut().links.remove(&replica);
    }
}
