//! The fabric actor: the links that carry KV from prefill to decode replicas.
//!
//! Each GPU has its own link, and a replica's GPUs send or receive their shards side by side. A transfer takes its
//! turn on the link at each end, and is sent when both have carried it. Neither idles while the other is busy, as
//! packets of other transfers would fill the gap. The switches between them are not a limit.

use servesim_sim::{Actor, Bandwidth, Phase, Queue, SimTime, Span};

use crate::message::{Message, Pull, RouterMessage};

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub latency: Span,
    pub bandwidth: Bandwidth,
    /// Of one block on one GPU, at the end that has fewer GPUs to spread it over.
    pub block_bytes: u64,
}

pub struct Fabric {
    link: Link,
    /// By replica.
    free: Vec<SimTime>,
}

impl Fabric {
    pub fn new(link: Link) -> Self {
        Self { link, free: Vec::new() }
    }
}

impl Actor for Fabric {
    type Message = Box<Pull>;
    type Peers<'a> = &'a mut Queue<Message>;

    fn handle(&mut self, pull: Box<Pull>, queue: &mut Queue<Message>) {
        let (from, to) = (pull.from.replica.index(), pull.to.index());
        self.free.resize(self.free.len().max(from.max(to) + 1), SimTime::ZERO);
        let time = self.link.bandwidth.time_for(u64::from(pull.blocks) * self.link.block_bytes);
        for end in [from, to] {
            self.free[end] = self.free[end].max(queue.now()) + time;
        }
        let sent = self.free[from].max(self.free[to]);
        queue.tell_at(sent + self.link.latency, Phase::Complete, Message::Router(RouterMessage::Transferred(pull)));
    }
}
