//! The KV pool's layout for a scenario's settings, and vLLM's refusals that depend on it.

use servesim_sim::Result;
use servesim_sim::plan::{GdnPrefillBackend, KvKind, KvLayout, KvSettings, Plan};

use super::check::{require, unused};
use crate::spec::{EngineSettings, EngineSpec};

/// The shortest `max_model_len`: a token of prompt and one of answer.
const SHORTEST_SEQUENCE: u32 = 2;

pub fn of(plan: &Plan, spec: &EngineSpec, max_model_len: u32, max_num_batched_tokens: u32) -> Result<KvLayout> {
    // vLLM picks a block size that suits the kernels only if none is given.
    let multiple = plan.block_size_multiple();
    let is_taken = !plan.is_on_cuda() || spec.block_size.is_none_or(|size| size.is_multiple_of(multiple));
    let problem =
        format!("this model's kernels need a block size that is a multiple of {multiple}, so vLLM would not start");
    require(is_taken, "engine.block_size", problem, "remove this setting")?;
    plan.kv_layout(KvSettings {
        block_size: spec.block_size(),
        enable_prefix_caching: spec.enable_prefix_caching(),
        disable_hybrid_kv_cache_manager: spec.disable_hybrid_kv_cache_manager.unwrap_or_default(),
        gdn_prefill_backend: spec.gdn_prefill_backend.unwrap_or_default(),
        max_num_batched_tokens,
        max_model_len,
        batches_in_flight: plan.parallelism().pipeline + u32::from(spec.async_scheduling()),
    })
}

/// The longest request that fits in a pool of `blocks`, counting its peak use in every cache group.
pub fn longest_sequence(layout: &KvLayout, blocks: u32, spec: &EngineSpec) -> Result<u32> {
    let longest = layout.longest_model_len(blocks.into());
    let key = match (spec.num_gpu_blocks_override, spec.kv_cache_memory_bytes()) {
        (Some(_), _) => "engine.num_gpu_blocks_override",
        (None, Some(_)) => "engine.kv_cache_memory_bytes",
        (None, None) => "engine.gpu_memory_utilization",
    };
    let groups = layout.groups.len();
    let problem =
        format!("{blocks} blocks are too few for one request in {groups} cache groups, so vLLM would not start");
    require(longest >= SHORTEST_SEQUENCE, key, problem, "raise this value").map(|()| longest)
}

/// `model` is None where there is no plan.
pub fn check(settings: &EngineSettings, model: Option<(&Plan, &KvLayout)>) -> Result<()> {
    let has = |test: fn(&Plan) -> bool| model.is_some_and(|(plan, _)| test(plan));
    let is_off = settings.disable_hybrid_kv_cache_manager;
    let ineffective = [("disable_hybrid_kv_cache_manager", is_off && !has(Plan::has_local_layers))];
    unused("engine.", &ineffective, "on a model with no sliding or chunked layers")?;
    let is_chosen = settings.gdn_prefill_backend != GdnPrefillBackend::Auto;
    let ineffective = [("gdn_prefill_backend", is_chosen && !has(Plan::has_gated_delta))];
    unused("engine.", &ineffective, "on a model with no gated-delta layers")?;
    require(
        settings.enable_chunked_prefill || !settings.enable_prefix_caching || !has(Plan::has_states),
        "engine.enable_chunked_prefill",
        "prefix caching of state layers needs chunked prefill, so vLLM would not start",
        "turn chunked prefill on, or set `enable_prefix_caching: false`",
    )?;

    require(
        !settings.reserve_max_tokens || model.is_none_or(|(_, layout)| !layout.is_hybrid()),
        "engine.reserve_max_tokens",
        "this setting is not modelled for a model with several cache groups, a sliding window or states",
        "remove this setting",
    )?;

    let (interval, key) = (settings.prefix_cache_retention_interval, "engine.prefix_cache_retention_interval");
    if interval == 0 {
        return Ok(());
    }
    let is_sparse = |kind| matches!(kind, KvKind::Sliding { .. } | KvKind::State { .. });
    let layout =
        model.map(|(_, layout)| layout).filter(|layout| layout.groups.iter().any(|group| is_sparse(group.kind)));
    require(
        layout.is_some(),
        key,
        "vLLM refuses this setting unless the model has sliding-window or state layers",
        "remove this setting",
    )?;
    let block = layout.map_or(1, KvLayout::hit_alignment);
    let problem = format!("vLLM refuses an interval that is not a multiple of its block of {block} tokens");
    let remedy = format!("set it to {}", u64::from(interval).next_multiple_of(block.into()));
    require(interval.is_multiple_of(block), key, problem, remedy)?;
    unused("", &[(key, !settings.enable_prefix_caching)], "without prefix caching")
}
