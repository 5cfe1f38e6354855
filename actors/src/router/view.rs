//! What a routing policy is shown: the replicas as they are, or as their reports had them a while ago.

use std::ops::Range;

use rustc_hash::FxHashMap;
use servesim_sim::MinTree;

use super::fleet::Member;
use crate::content::Content;
use crate::engine::Engine;
use crate::job::{Job, Load};
use crate::kv_pool::CacheChange;
use crate::message::{News, Post, ReplicaId};
use crate::policy::routing::FleetView;
use crate::replica::Replica;

/// One replica, as far as its news has come.
#[derive(Default)]
pub struct Seen {
    pub load: Load,
    used_blocks: u32,
    /// For each key, the blocks at which the number of cached copies changes, ascending, and by how much.
    cached: FxHashMap<u64, Vec<(u32, i32)>>,
}

impl Seen {
    #[inline]
    pub fn update(&mut self, news: News) {
        match news {
            News::Burdened(load) => self.load += load,
            News::Relieved(load) => self.load -= load,
            News::Pool { used_blocks, changes } => {
                self.used_blocks = used_blocks;
                for change in changes {
                    match change {
                        CacheChange::Stored { key, blocks, .. } => self.add_copies(key, blocks, 1),
                        CacheChange::Removed { key, blocks } => self.add_copies(key, blocks, -1),
                    }
                }
            }
        }
    }

    fn add_copies(&mut self, key: u64, blocks: Range<u32>, copies: i32) {
        let edges = self.cached.entry(key).or_default();
        for (block, change) in [(blocks.start, copies), (blocks.end, -copies)] {
            match edges.binary_search_by_key(&block, |edge| edge.0) {
                Ok(place) => edges[place].1 += change,
                Err(place) => edges.insert(place, (block, change)),
            }
        }
        edges.retain(|edge| edge.1 != 0);
        if edges.is_empty() {
            self.cached.remove(&key);
        }
    }

    fn cached_blocks(&self, content: &Content, limit: u32) -> u32 {
        for (key, blocks) in content.prefix(limit) {
            let Some(edges) = self.cached.get(&key).filter(|edges| edges[0].0 <= blocks.start) else {
                return blocks.start;
            };
            let mut copies = 0;
            let gap = edges.iter().find(|edge| {
                copies += edge.1;
                copies == 0
            });
            if let Some(&(end, _)) = gap.filter(|gap| gap.0 < blocks.end) {
                return end.max(blocks.start);
            }
        }
        limit
    }
}

pub struct View<'a> {
    engine: &'a Engine,
    up: &'a [ReplicaId],
    by_load: &'a MinTree,
    members: &'a [Member],
    /// The replicas themselves, to be asked, unless the view is delayed.
    live: Option<(&'a mut [Replica], &'a mut Post)>,
    job: &'a Job,
    asked_for_caches: bool,
}

impl<'a> View<'a> {
    pub fn new(
        engine: &'a Engine,
        up: &'a [ReplicaId],
        by_load: &'a MinTree,
        members: &'a [Member],
        live: Option<(&'a mut [Replica], &'a mut Post)>,
        job: &'a Job,
    ) -> Self {
        Self { engine, up, by_load, members, live, job, asked_for_caches: false }
    }

    /// The tokens that the router expects a replica to have cached: none, if its policy doesn't look.
    pub fn cached_if_asked(&mut self, replica: ReplicaId) -> u32 {
        if self.asked_for_caches { self.cached_tokens(replica) } else { 0 }
    }
}

impl FleetView for View<'_> {
    fn replicas(&self) -> &[ReplicaId] {
        self.up
    }

    fn load(&self, replica: ReplicaId) -> Load {
        self.members[replica.index()].seen.load
    }

    fn least_loaded(&self) -> ReplicaId {
        ReplicaId(self.by_load.winner().index as u16)
    }

    fn kv_use(&mut self, replica: ReplicaId) -> f64 {
        let used = match &mut self.live {
            Some((replicas, post)) => replicas[replica.index()].used_blocks(post),
            None => self.members[replica.index()].seen.used_blocks,
        };
        f64::from(used) / f64::from(self.engine.usable_blocks())
    }

    fn cached_tokens(&mut self, replica: ReplicaId) -> u32 {
        self.asked_for_caches = true;
        let (content, limit) = (&self.job.content, (self.job.view.prompt_tokens - 1) / self.engine.block_size);
        let blocks = match &mut self.live {
            Some((replicas, post)) => replicas[replica.index()].cached_blocks(content, limit, post),
            None => self.members[replica.index()].seen.cached_blocks(content, limit),
        };
        blocks * self.engine.block_size
    }
}
