//! A small engine, and requests for it.

use std::sync::Arc;

use servesim_actors::engine::{DataParallel, Engine, Reservation, Role};
use servesim_actors::fabric::Link;
use servesim_actors::fleet::{FleetConfig, PoolConfig};
use servesim_actors::policy::routing::LeastLoaded;
use servesim_actors::policy::{eviction, queueing};
use servesim_actors::protocol::content::{Content, ContentBuilder};
use servesim_actors::protocol::{Context, Job, Load, Message, RequestView, StageClock};
use servesim_actors::timing::{LinearTiming, Timing};
use servesim_sim::plan::KvLayout;
use servesim_sim::{Bandwidth, SimTime, Slab, Span};

pub const BLOCK: u32 = 4;
pub const STEP: Span = Span::MILLISECOND;

/// A synchronous engine with `blocks` usable blocks.
pub fn engine(blocks: u32) -> Engine {
    Engine {
        sglang: None,
        role: Role::Serve,
        gpus: 1,
        stages: 1,
        data_parallel: DataParallel::NONE,
        speculation: None,
        kv: KvLayout::weightless(BLOCK, 100, true),
        retention_interval: 0,
        blocks: blocks + 1,
        host_blocks: 0,
        shared_cache: None,
        offload_prompt_only: true,
        max_new_tokens: None,
        max_num_seqs: 8,
        max_num_batched_tokens: 64,
        long_prefill_token_threshold: None,
        watermark_blocks: 0,
        chunked_prefill: true,
        async_scheduling: false,
        reservation: Reservation::Prompt,
        queueing: &queueing::Fcfs,
        eviction: &eviction::Lru,
        timing: Timing::Linear(LinearTiming { step: STEP, ..LinearTiming::default() }),
        step_scale: None,
        host_link: None,
    }
}

/// A fleet behind the least-loaded policy.
pub fn fleet(replicas: u32) -> FleetConfig {
    FleetConfig {
        pools: vec![PoolConfig {
            engine: Arc::new(engine(100)),
            replicas,
            routing: Arc::new(|_| Box::new(LeastLoaded)),
        }],
        max_model_len: 100,
        view_delay: None,
        queue_limits: Vec::new(),
        rate_limits: Vec::new(),
        router_sheds: false,
        autoscalers: Vec::new(),
        events: Vec::new(),
        kv_link: Link { latency: Span::ZERO, bandwidth: Bandwidth(1e9), block_bytes: [0; 2] },
    }
}

/// Named segments with their tokens, and then text called `own`.
pub fn content(segments: &[(u64, u32)], own: u64) -> Content {
    let mut builder = ContentBuilder::new(BLOCK);
    segments.iter().for_each(|(name, tokens)| builder.push(*name, *tokens));
    builder.finish(own, 1000)
}

pub fn view(prompt_tokens: u32, max_tokens: u32) -> RequestView {
    RequestView { prompt_tokens, max_tokens, ..RequestView::default() }
}

/// A job that shares no prefix with a job of another index.
pub fn job(index: u64, prompt_tokens: u32, output_tokens: u32) -> Box<Job> {
    let mut requests = Slab::default();
    Box::new(Job {
        request: (0..=index).map(|_| requests.insert(|| ())).last().unwrap(),
        index,
        view: view(prompt_tokens, output_tokens),
        declares_max_tokens: false,
        ignores_eos: true,
        content: content(&[], index),
        arrival: SimTime::ZERO,
        deadline: None,
        band: 0,
        measured: true,
        logprobs: 0,
        num_tokens: prompt_tokens,
        stop: prompt_tokens + output_tokens,
        limit: prompt_tokens + output_tokens,
        accepted: None,
        verifications: 0,
        api_server: 0,
        last_token: None,
        cached: None,
        replica: None,
        charge: Load::default(),
        awaited: None,
        handoff: None,
        clock: StageClock::new(SimTime::ZERO),
    })
}

/// All messages sent in this instant.
pub fn messages(context: &mut Context) -> Vec<Message> {
    std::iter::from_fn(|| context.queue.pop()).map(|packed| packed.open(|message| message)).collect()
}

/// Moves the clock on.
pub fn wait(context: &mut Context, time: Span) {
    let end = context.now() + time;
    context.queue.set_alarm(0, Some(end));
    context.queue.advance(end);
    assert_eq!(messages(context).len(), 1, "nothing but the alarm is due");
}
