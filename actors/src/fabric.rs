//! The fabric actor: the links that carry KV from prefill to decode replicas.
//!
//! Each GPU has its own link, and a rank's GPUs send or receive their shards side by side. A transfer takes its turn on
//! the link at each end, and is sent when both have carried it. Neither link idles while the other is busy, as packets
//! of other transfers would fill the gap. The switches between them are not a limit.

use rustc_hash::FxHashMap;
use servesim_sim::{Actor, Bandwidth, Phase, Queue, SimTime, Span};

use crate::engine::Engine;
use crate::protocol::{Message, Packed, Pull, RankId, RouterMessage};

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub latency: Span,
    pub bandwidth: Bandwidth,
    /// The bytes that one block puts on the busiest link of the prefill replica, and of the decode replica.
    pub block_bytes: [u64; 2],
}

impl Link {
    /// Every decode GPU fetches its own part of a block, even if another GPU fetches the same bytes.
    pub fn between(prefill: &Engine, decode: &Engine, latency: Span, bandwidth: Bandwidth) -> Self {
        let gpus = |engine: &Engine| u64::from(engine.gpus / engine.data_parallel.ranks);
        let sent = prefill.kv.block_bytes.max((decode.kv.block_bytes * gpus(decode)).div_ceil(gpus(prefill)));
        Self { latency, bandwidth, block_bytes: [sent, decode.kv.block_bytes] }
    }

    /// The time of a transfer that has the links to itself.
    pub fn time_for(&self, blocks: u64) -> Span {
        self.latency + self.bandwidth.time_for(blocks * self.block_bytes[0].max(self.block_bytes[1]))
    }
}

pub struct Fabric {
    link: Link,
    free: FxHashMap<RankId, SimTime>,
}

impl Fabric {
    pub fn new(link: Link) -> Self {
        Self { link, free: FxHashMap::default() }
    }
}

impl Actor for Fabric {
    type Message = Box<Pull>;
    type Peers<'a> = &'a mut Queue<Packed>;

    fn handle(&mut self, pull: Box<Pull>, queue: &mut Queue<Packed>) {
        let mut sent = queue.now();
        for (end, block_bytes) in [pull.from.sequence.on, pull.to.on].into_iter().zip(self.link.block_bytes) {
            let free = self.free.entry(end).or_default();
            *free = queue.now().max(*free) + self.link.bandwidth.time_for(u64::from(pull.blocks) * block_bytes);
            sent = sent.max(*free);
        }
        queue.tell_at(sent + self.link.latency, Phase::Complete, Message::Router(RouterMessage::Transferred(pull)));
    }
}
