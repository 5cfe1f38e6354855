//! vLLM's settings, with their defaults filled in as vLLM fills them.

use servesim_sim::plan::{KvLayout, MemorySettings, Parallelism, Plan};
use servesim_sim::{Error, Result};

use super::check::{maybe_within, require, unused, within};
use super::planning::Source;
use super::pool::{LONGEST_SEQUENCE, MOST_BLOCKS, ResolvedEngine};
use super::{kv_layout, speculation};
use crate::spec::{EngineSettings, EngineSpec, Fitted, Spec};

pub fn resolve(
    flags: &EngineSpec,
    spec: &Spec,
    plan: Option<&Plan>,
    source: Option<&Source>,
) -> Result<ResolvedEngine> {
    let (mut settings, length_limited_by_pool) = fill_in(flags, plan, source)?;
    let layout = |plan| kv_layout::of(plan, flags, settings.max_model_len, settings.max_num_batched_tokens);
    let kv_layout = plan.map(layout).transpose()?;
    kv_layout::check(&settings, plan.zip(kv_layout.as_ref()))?;
    let has_connector = spec.cache.offloads() || spec.cluster.prefill_replicas.is_some_and(|count| count > 0);
    speculation::settle(&mut settings, kv_layout.as_ref(), has_connector)?;
    check_ranks(&settings, flags, plan)?;
    Ok(ResolvedEngine { settings, kv_layout, sglang_pools: None, length_limited_by_pool })
}

/// Checks the settings of data parallelism. vLLM's defaults are valid in any layout.
fn check_ranks(settings: &EngineSettings, spec: &EngineSpec, plan: Option<&Plan>) -> Result<()> {
    within("engine.dp_sync_interval", settings.dp_sync_interval, 1..=1 << 16)?;
    within("engine.prefill_schedule_interval", settings.prefill_schedule_interval, 1..=1 << 16)?;
    within("engine.api_server_count", settings.api_server_count, 1..=Parallelism::MOST_GPUS)?;
    let has_ranks = settings.data_parallel_size > 1;
    unused(
        "engine.",
        &[("api_server_count", settings.api_server_count > 1 && !has_ranks)],
        "without data parallelism",
    )?;
    let in_lockstep = has_ranks && plan.is_some_and(Plan::has_experts);
    let ineffective = [("dp_sync_interval", spec.has_own_sync_interval() && !in_lockstep)];
    unused("engine.", &ineffective, "unless data-parallel ranks share a model's experts")?;
    require(
        settings.prefill_schedule_interval == 1 || in_lockstep,
        "engine.prefill_schedule_interval",
        "this setting is modelled only for data-parallel ranks that share a model's experts",
        "remove this setting",
    )
}

fn fill_in(spec: &EngineSpec, plan: Option<&Plan>, source: Option<&Source>) -> Result<(EngineSettings, bool)> {
    let block_size = within("engine.block_size", spec.block_size(), 2..=4096)?;
    let utilization = within("engine.gpu_memory_utilization", spec.gpu_memory_utilization(), 0.01..=1.0)?;
    let chunked = spec.enable_chunked_prefill();
    let asked_len = maybe_within("engine.max_model_len", spec.max_model_len, 2..=LONGEST_SEQUENCE)?;
    // vLLM measures its memory with the batch limits that it has before the pool can shorten `max_model_len`.
    let lay_out = |plan: &Plan| -> Result<_> {
        let length = asked_len.unwrap_or(plan.max_model_len());
        let (max_num_seqs, max_num_batched_tokens) = batch_limits(spec, Some(plan), length, chunked)?;
        let gpu_memory_utilization = utilization;
        let memory = MemorySettings { block_size, gpu_memory_utilization, max_num_batched_tokens, max_num_seqs };
        Ok((kv_layout::of(plan, spec, length, max_num_batched_tokens)?, memory))
    };
    let fits = |plan: &Plan| {
        lay_out(plan).is_ok_and(|(layout, memory)| {
            let blocks = plan.kv_blocks_in(&layout, memory, asked_len);
            blocks.is_some_and(|blocks| layout.longest_model_len(blocks) >= asked_len.unwrap_or(0))
        })
    };
    let parallelism = spec.parallelism(plan.map(Plan::parallelism).unwrap_or_default());
    // The layout with the fewest GPUs that fits. Among equals, prefer the scenario's own kind of parallelism.
    let smallest = || {
        let mut fitting = source?.usual_layouts().filter(fits).map(|plan| plan.parallelism()).peekable();
        let gpus = fitting.peek()?.gpus();
        let kind = |layout: Parallelism| (layout.data > 1, layout.expert);
        fitting.take_while(|own| own.gpus() == gpus).min_by_key(|own| kind(*own) != kind(parallelism))
    };
    let fit = |plan: &Plan| -> Result<_> {
        let (layout, memory) = lay_out(plan)?;
        let blocks = pool_blocks(plan, &layout, memory, spec)?;
        Ok((blocks.ok_or_else(|| plan.does_not_fit(&layout, memory, smallest()))?, layout))
    };
    let (fitting, layout) = plan.map(fit).transpose()?.unzip();
    let blocks = maybe_within("engine.num_gpu_blocks_override", spec.num_gpu_blocks_override, 2..=MOST_BLOCKS)?
        .or(fitting.map(|blocks| blocks.min(MOST_BLOCKS.into()) as u32))
        .ok_or_else(|| {
            Error::new("the size of the KV pool is unknown")
                .key("engine.num_gpu_blocks_override")
                .remedy("set this key, or give a `model` and a `gpu`")
        })?;

    let pool_tokens = match &layout {
        Some(layout) => kv_layout::longest_sequence(layout, blocks, spec)?,
        None => (blocks - 1).saturating_mul(block_size),
    };
    let pool_tokens = pool_tokens.min(LONGEST_SEQUENCE);
    let model_tokens = plan.map_or(u32::MAX, Plan::max_model_len);
    let max_model_len = spec.max_model_len.unwrap_or(pool_tokens.min(model_tokens));
    let key = "engine.max_model_len";
    within(key, max_model_len, 2..=LONGEST_SEQUENCE)?;
    let problem =
        format!("{max_model_len} is more than the model's limit of {model_tokens} tokens, so vLLM would refuse it");
    require(
        max_model_len <= model_tokens,
        key,
        problem,
        "lower this value, or give a config.json that allows a longer context",
    )?;
    if max_model_len > pool_tokens {
        let is_estimated = spec.num_gpu_blocks_override.is_none() && spec.kv_cache_memory_bytes().is_none();
        let roomier = is_estimated.then(smallest).flatten().map(|own| format!("set {}", own.changes(parallelism)));
        let problem =
            format!("the KV pool has room for only {pool_tokens} tokens, so vLLM would not start with {max_model_len}");
        let remedy =
            format!("lower or remove this value, or {}", roomier.as_deref().unwrap_or("give the KV cache more memory"));
        return Err(Error::new(problem).key(key).remedy(remedy));
    }

    let (max_num_seqs, max_num_batched_tokens) = batch_limits(spec, plan, max_model_len, chunked)?;
    let threshold = spec.long_prefill_token_threshold();
    let problem = format!("vLLM refuses a threshold above the `max_model_len` of {max_model_len}");
    require(threshold <= max_model_len, "engine.long_prefill_token_threshold", problem, "lower this value")?;
    let max_new_tokens = spec.override_generation_config.map(|config| config.max_new_tokens);
    maybe_within("engine.override_generation_config.max_new_tokens", max_new_tokens, 1..=u32::MAX)?;
    let fitted = Fitted {
        parallelism,
        language_model_only: plan.is_some_and(Plan::is_language_model_only),
        block_size: layout.map_or(block_size, |layout| layout.block_size),
        num_gpu_blocks: blocks,
        max_model_len,
        max_num_seqs,
        max_num_batched_tokens,
    };
    let settings = EngineSettings::new(spec, fitted);
    let ineffective =
        [("scheduler_reserve_full_isl", settings.reserve_max_tokens && !settings.scheduler_reserve_full_isl)];
    unused("engine.", &ineffective, "with `reserve_max_tokens`")?;
    within("engine.watermark", settings.watermark, 0.0..=0.999_999)?;
    Ok((settings, spec.max_model_len.is_none() && pool_tokens < model_tokens))
}

/// As in vLLM, `num_gpu_blocks_override` wins over `kv_cache_memory_bytes`, and either wins over the estimate of free
/// GPU memory. None if the model does not fit.
fn pool_blocks(plan: &Plan, layout: &KvLayout, memory: MemorySettings, spec: &EngineSpec) -> Result<Option<u64>> {
    let (most, key) = (plan.most_kv_bytes(), "engine.kv_cache_memory_bytes");
    match (spec.num_gpu_blocks_override, spec.kv_cache_memory_bytes()) {
        (Some(blocks), _) if most > 0 => Ok(Some(blocks.into())),
        (None, Some(bytes)) if most > 0 => {
            let problem = format!("the weights leave at most {most} bytes of each GPU, so vLLM would not start");
            require(bytes <= most, key, problem, "lower this value: it is the size on each GPU, not the total")?;
            let block_bytes = layout.block_bytes;
            let problem = format!("the size is less than two blocks of {block_bytes} bytes, so vLLM would not start");
            require(bytes / block_bytes >= 2, key, problem, "use a larger size, such as 20GiB")?;
            Ok(Some(bytes / block_bytes))
        }
        _ => Ok(plan.kv_blocks_in(layout, memory, spec.max_model_len)),
    }
}

/// `max_num_seqs` and `max_num_batched_tokens`. As in vLLM, the default of each is lowered to suit the other.
fn batch_limits(spec: &EngineSpec, plan: Option<&Plan>, max_model_len: u32, chunked: bool) -> Result<(u32, u32)> {
    let (defaults, key) = (plan.map(Plan::engine_defaults).unwrap_or_default(), "engine.max_num_batched_tokens");
    let slots = maybe_within("engine.max_num_seqs", spec.max_num_seqs, 1..=1 << 20)?;
    let budget = maybe_within(key, spec.max_num_batched_tokens, 1..=LONGEST_SEQUENCE)?.unwrap_or_else(|| {
        let budget = defaults.max_num_batched_tokens.max(if chunked { 0 } else { max_model_len });
        budget.min(slots.unwrap_or(defaults.max_num_seqs).saturating_mul(max_model_len))
    });
    let slots = slots.unwrap_or(defaults.max_num_seqs.min(budget));
    let problem = format!("vLLM refuses {slots} sequences with a `max_num_batched_tokens` of only {budget}");
    require(budget >= slots, "engine.max_num_seqs", problem, "lower this value, or raise `max_num_batched_tokens`")?;
    let problem =
        format!("without chunked prefill, vLLM refuses a budget below the `max_model_len` of {max_model_len}");
    require(chunked || budget >= max_model_len, key, problem, "raise this value, or lower `max_model_len`")?;
    Ok((slots, budget))
}
