//! `--kv-events`: a JSON line whenever blocks enter or leave a replica's GPU prefix cache.
//!
//! As in vLLM, a block that is computed twice is stored twice and later removed twice.

use std::collections::hash_map::{Entry, HashMap};

use serde::Serialize;
use servesim_actors::protocol::content::{Labelling, Labels, chain};
use servesim_actors::protocol::{CacheChange, Observer, RankId};
use servesim_scenarios::Scenario;
use servesim_sim::plan::KvLayout;
use servesim_sim::{Result, SimTime};

use super::Sink;

pub struct KvEventLog {
    sink: Sink,
    labelling: Labelling,
    layout: KvLayout,
    has_ranks: bool,
    /// Each block that is cached anywhere, by its key and slot.
    cached: HashMap<(u64, u32), CachedBlock>,
}

#[derive(Clone, Copy)]
struct CachedBlock {
    hash: u64,
    group: u32,
    copies: u32,
}

#[derive(Serialize)]
struct Line<'a> {
    at_ms: f64,
    replica: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u16>,
    /// Only where there is more to the pool than one full group.
    #[serde(skip_serializing_if = "Option::is_none")]
    group_idx: Option<u32>,
    #[serde(flatten)]
    event: Event<'a>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event<'a> {
    Stored { parent_hash: Option<u64>, blocks: Vec<Block<'a>> },
    Removed { hashes: Vec<u64> },
}

#[derive(Serialize)]
struct Block<'a> {
    hash: u64,
    local_hash: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<&'a [u32]>,
}

impl KvEventLog {
    pub fn new(sink: Sink, scenario: &Scenario, labelling: Labelling) -> Self {
        Self {
            sink,
            labelling,
            layout: scenario.serve.engine.kv.clone(),
            has_ranks: scenario.has_ranks(),
            cached: HashMap::new(),
        }
    }

    /// A group's block may be several of those that the labels are for.
    fn block<'a>(&self, labels: &'a Labels, group: u32, slot: u32) -> Block<'a> {
        let (slot, size) = (slot as usize, self.layout.groups[group as usize].block_size as usize);
        let stride = size / self.layout.hash_block_size() as usize;
        let parts = &labels.hashes[slot * stride..][..stride];
        Block {
            hash: parts[stride - 1].sequence,
            local_hash: parts[1..].iter().fold(parts[0].local, |hash, part| chain(hash, part.local)),
            token_ids: labels.tokens.get(slot * size..(slot + 1) * size),
        }
    }

    fn forget(&mut self, identity: (u64, u32)) -> CachedBlock {
        let Entry::Occupied(mut entry) = self.cached.entry(identity) else {
            unreachable!("only a stored block is removed")
        };
        entry.get_mut().copies -= 1;
        if entry.get().copies == 0 { entry.remove() } else { *entry.get() }
    }
}

impl Observer for KvEventLog {
    fn wants_cache(&self) -> Option<Labelling> {
        Some(self.labelling)
    }

    fn cache(&mut self, at: SimTime, RankId { replica, rank }: RankId, change: &CacheChange) {
        let (group, event) = match change {
            &CacheChange::Stored { group, key, ref blocks, ref labels } => {
                let labels = labels.as_ref().expect("this log asks for labels");
                let parent_hash = blocks.start.checked_sub(1).map(|parent| self.block(labels, group, parent).hash);
                let blocks = blocks.clone().map(|slot| {
                    let block = self.block(labels, group, slot);
                    self.cached
                        .entry((key, slot))
                        .or_insert(CachedBlock { hash: block.hash, group, copies: 0 })
                        .copies += 1;
                    block
                });
                (group, Event::Stored { parent_hash, blocks: blocks.collect() })
            }
            CacheChange::Removed { key, blocks } => {
                let gone: Vec<_> = blocks.clone().rev().map(|slot| self.forget((*key, slot))).collect();
                (gone[0].group, Event::Removed { hashes: gone.iter().map(|block| block.hash).collect() })
            }
        };
        let group_idx = self.layout.is_hybrid().then_some(group);
        self.sink.line(&Line {
            at_ms: at.millis(),
            replica: replica.0,
            rank: self.has_ranks.then_some(rank),
            group_idx,
            event,
        });
    }

    fn check(&mut self) -> Result<()> {
        self.sink.check()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
