//! The copies between a rank's GPUs and the tiers behind them: host memory and the shared cache.

use servesim_sim::{Ask, Phase};

use super::peers::SchedulerPeers;
use crate::engine::Engine;
use crate::kv_pool::{CachedOnHost, Lease, LookUp, Offload};
use crate::protocol::{Job, Message, RankId, ReplicaMessage, SequenceId};
use crate::readback::CopyBlocks;

/// Writes the cached blocks among a lease's first `tokens` tokens through to the tiers behind the GPU.
#[inline(always)]
pub fn offload((from, engine): (RankId, &Engine), job: &Job, lease: &Lease, tokens: u32, peers: &mut SchedulerPeers) {
    if peers.pool.host().is_none() {
        return;
    }
    let tokens = if engine.offload_prompt_only { tokens.min(job.view.prompt_tokens) } else { tokens };
    let blocks = peers.pool.paged().ask(Offload { lease, content: &job.content, tokens });
    if blocks > 0 {
        peers.device.ask(CopyBlocks { now: peers.context.now(), rank: from, blocks });
        peers.pool.host().expect("it has taken blocks").upload(from.replica, peers.context);
    }
}

/// Brings `blocks` to the GPU, and sends `Loaded` when they are there. What host memory lacks comes from the shared
/// cache, and streams on over the host link as it arrives.
pub fn reload((sequence, engine): (SequenceId, &Engine), job: &Job, blocks: u32, peers: &mut SchedulerPeers) {
    let (now, SequenceId { on: rank, .. }) = (peers.context.now(), sequence);
    let mut loaded = peers.device.ask(CopyBlocks { now, rank, blocks });
    if let Some(shared) = peers.pool.host().and_then(|host| host.shared().cloned()) {
        let look_up = LookUp { content: &job.content, tokens: job.num_tokens };
        let (on_host, anywhere) = (peers.pool.host_tokens(look_up), peers.pool.paged().ask(CachedOnHost(look_up)));
        if anywhere > on_host {
            let fetched = engine.kv.sequence_blocks(anywhere - on_host).min(blocks.into());
            loaded = loaded.max(shared.fetch(rank.replica, fetched as u32, now));
        }
    }
    let message = Message::Replica(rank.replica, ReplicaMessage::Loaded { sequence, intact: true });
    peers.context.queue.tell_at(loaded, Phase::Complete, message);
}
