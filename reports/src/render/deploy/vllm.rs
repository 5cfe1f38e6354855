//! The `vllm serve` command that starts one replica as the scenario simulates it.

use serde_json::{Map, Value, json};
use servesim_actors::engine::Role;
use servesim_scenarios::import::vllm::refusals;
use servesim_scenarios::spec::{EngineSpec, SchedulingPolicy, SpeculativeConfig};
use servesim_scenarios::{Pool, Scenario};
use servesim_sim::plan::{DraftMethod, KvLayout, WeightSource};

use super::{drafter, flag_words, nodes};
use crate::text::{counted, figure};

const GIB: f64 = (1u64 << 30) as f64;
/// Spare KV memory on each GPU. No pool in vLLM's logs was this much smaller than our estimate.
const SAFE_MARGIN_BYTES: u64 = 1 << 30;

pub fn words(model: String, scenario: &Scenario, pool: &Pool, notes: &mut Vec<String>) -> Vec<String> {
    let mut flags = flags(scenario, pool);
    set_length(&mut flags, scenario, pool, notes);
    set_speculation(&mut flags, scenario, pool, notes);
    set_nodes(&mut flags, pool, notes);
    notes.extend(refusals(pool).into_iter().map(|reason| format!("vLLM would refuse this command: {reason}.")));
    ["vllm".into(), "serve".into(), model].into_iter().chain(flag_words(flags)).collect()
}

/// Leaves out the assumed acceptance rates: with them, a real server would accept drafts at random.
fn set_speculation(flags: &mut Map<String, Value>, scenario: &Scenario, pool: &Pool, notes: &mut Vec<String>) {
    let Some(own) = &pool.settings.speculative_config else { return };
    let is_eagle = matches!(own.method, DraftMethod::Eagle | DraftMethod::Eagle3);
    let model = is_eagle.then(|| drafter(scenario, own.model.as_deref(), notes));
    let real =
        SpeculativeConfig { model, synthetic_acceptance_length: None, synthetic_acceptance_rates: None, ..own.clone() };
    flags.insert("speculative_config".into(), json!(real));
    notes.push(format!(
        "The simulation assumed a mean acceptance length of {}. Check it against vLLM's log.",
        figure(own.acceptance_length())
    ));
}

fn set_nodes(flags: &mut Map<String, Value>, pool: &Pool, notes: &mut Vec<String>) {
    let (Some(nodes), gpus) = (nodes(pool), pool.settings.gpus()) else { return };
    let first = [("nnodes", json!(nodes)), ("node_rank", json!(0)), ("master_addr", json!("HEAD_ADDRESS"))];
    flags.extend(first.map(|(name, value)| (name.to_owned(), value)));
    notes.push(format!(
        "A replica takes {nodes} nodes of {}. Replace HEAD_ADDRESS with the first node's address, and run this command \
         there. On each other node, add `--headless` and give that node's `--node-rank`.",
        counted((gpus / nodes).into(), "GPU")
    ));
}

/// Whether the pool's size is our estimate, and a real one might be too small for a sequence of `max_model_len`.
fn is_tight(pool: &Pool, engine: &Map<String, Value>) -> bool {
    let is_given = pool.settings.kv_cache_memory_bytes.is_some() || engine.contains_key("num_gpu_blocks_override");
    let spare_bytes = |layout: &KvLayout| {
        let spare = u64::from(pool.engine.usable_blocks()).saturating_sub(layout.total_peak_blocks());
        spare.saturating_mul(layout.block_bytes)
    };
    !is_given && pool.kv_layout.as_ref().is_some_and(|layout| spare_bytes(layout) < SAFE_MARGIN_BYTES)
}

/// vLLM refuses a `max_model_len` that does not fit its real pool, so the command never derives one from our estimate.
fn set_length(flags: &mut Map<String, Value>, scenario: &Scenario, pool: &Pool, notes: &mut Vec<String>) {
    let (length, tight) = (pool.settings.max_model_len, is_tight(pool, flags));
    if flags.contains_key("max_model_len") {
        notes.extend(tight.then(|| {
            format!(
                "The estimated KV pool only just fits {length} tokens. If vLLM refuses to start, use \
                 `--max-model-len auto`."
            )
        }));
    } else if tight || pool.length_limited_by_pool {
        flags.insert("max_model_len".into(), "auto".into());
        notes.push(format!("vLLM picks the longest length that fits its KV pool. The simulation had {length} tokens."));
    } else if scenario.spec.model.is_none() {
        // A saved plan may be for more than the model's default length.
        flags.insert("max_model_len".into(), length.into());
    }
    // vLLM checks the token budget against the model's full length, before it shortens that to fit the pool.
    if !pool.settings.enable_chunked_prefill && pool.length_limited_by_pool {
        let whole = pool.plan.as_ref().map_or(0, |plan| plan.max_model_len());
        flags.insert("max_num_batched_tokens".into(), pool.settings.max_num_batched_tokens.max(whole).into());
    }
}

/// The flags that the scenario sets, and those whose default in vLLM differs from ours or depends on the GPU.
fn flags(scenario: &Scenario, pool: &Pool) -> Map<String, Value> {
    let (spec, settings) = (&scenario.spec, &pool.settings);
    let plan = pool.plan.as_ref().filter(|_| spec.model.is_none());
    let pinned = EngineSpec {
        tensor_parallel_size: Some(settings.tensor_parallel_size),
        pipeline_parallel_size: Some(settings.pipeline_parallel_size).filter(|size| *size > 1),
        data_parallel_size: Some(settings.data_parallel_size).filter(|size| *size > 1),
        enable_expert_parallel: settings.enable_expert_parallel.then_some(true),
        language_model_only: settings.language_model_only.then_some(true),
        max_num_seqs: Some(settings.max_num_seqs),
        max_num_batched_tokens: Some(settings.max_num_batched_tokens),
        dtype: plan.map(|saved| saved.dtype()),
        quantization: plan.and_then(|saved| saved.quantization()),
        kv_cache_dtype: plan.map(|saved| saved.kv_cache_dtype()),
        ..EngineSpec::default()
    };
    let own = spec.cluster.prefill.as_ref().filter(|_| pool.engine.role == Role::Prefill).map(|own| &own.engine);
    let mut flags = Map::new();
    for engine in [&pinned, &spec.engine].into_iter().chain(own) {
        let Value::Object(given) = json!(engine) else { unreachable!("settings are a mapping") };
        flags.extend(given.into_iter().filter(|(_, value)| !value.is_null()));
    }
    flags.retain(|key, _| key != "kind" && !EngineSpec::NOT_IN_VLLM.contains(&key.as_str()));
    // A quantized checkpoint names its own method, and vLLM refuses any other name for the same format.
    if pool.plan.as_ref().is_some_and(|plan| plan.weight_source() != WeightSource::QuantizedOnLoad) {
        flags.shift_remove("quantization");
    }
    if settings.scheduling_policy == SchedulingPolicy::ShortestPrompt {
        flags.shift_remove("scheduling_policy");
    }
    if pool.engine.host_blocks > 0 {
        let each_rank = spec.cache.host_size.0 as f64 / f64::from(settings.data_parallel_size);
        flags.insert("kv_offloading_size".into(), json!(each_rank / GIB));
        if !pool.engine.offload_prompt_only {
            flags.insert(
                "kv_transfer_config".into(),
                json!({"kv_connector_extra_config": {"offload_prompt_only": false}}),
            );
        }
    }
    if scenario.prefill.is_some() {
        let role = if pool.engine.role == Role::Prefill { "kv_producer" } else { "kv_consumer" };
        flags.insert("kv_transfer_config".into(), json!({"kv_connector": "NixlConnector", "kv_role": role}));
    }
    flags
}
