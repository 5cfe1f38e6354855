//! The `sglang serve` command that starts one replica as the scenario simulates it.

use serde_json::{Value, json};
use servesim_scenarios::spec::{EngineSpec, SglangSettings, SpeculativeAlgorithm};
use servesim_scenarios::{Pool, Scenario};
use servesim_sim::plan::WeightSource;

use super::{drafter, flag_words, nodes};
use crate::text::{counted, figure};

pub fn words(
    model: String,
    own: &SglangSettings,
    scenario: &Scenario,
    pool: &Pool,
    notes: &mut Vec<String>,
) -> Vec<String> {
    let (given, plan) = (&scenario.spec.engine, pool.plan.as_deref().expect("a command has a model"));
    let (above_one, saved) = (|size: u32| Some(size).filter(|size| *size > 1), scenario.spec.model.is_none());
    let has_drafter =
        own.speculative_draft_model_path.is_some() || own.speculative_algorithm == Some(SpeculativeAlgorithm::Eagle3);
    // What depends on the GPU is pinned. `max_running_requests` is not, since giving it changes the CUDA graphs.
    let flags = EngineSpec {
        kind: None,
        tensor_parallel_size: None,
        data_parallel_size: None,
        pipeline_parallel_size: None,
        dtype: given.dtype.or(saved.then(|| plan.dtype())),
        quantization: plan.quantization().filter(|_| plan.weight_source() == WeightSource::QuantizedOnLoad),
        kv_cache_dtype: None,
        language_model_only: Some(own.language_model_only),
        tp_size: Some(own.tp_size),
        dp_size: above_one(own.dp_size),
        enable_dp_attention: None,
        attn_dp_size: above_one(own.attn_dp_size),
        ep_size: above_one(own.ep_size),
        page_size: Some(own.page_size),
        mem_fraction_static: own.mem_fraction_static,
        chunked_prefill_size: Some(own.chunked_prefill_size),
        mamba_ssm_dtype: plan.for_sglang().filter(|_| plan.has_states()).map(|facts| facts.state_dtype),
        speculative_draft_model_path: has_drafter
            .then(|| drafter(scenario, own.speculative_draft_model_path.as_deref(), notes)),
        speculative_num_steps: own.speculative_num_steps,
        speculative_eagle_topk: own.speculative_num_steps.map(|_| 1),
        speculative_num_draft_tokens: own.speculative_num_steps.map(|steps| steps + 1),
        speculative_acceptance_length: None,
        ..given.clone()
    };
    let Value::Object(mut flags) = json!(flags) else { unreachable!("settings are a mapping") };
    // SGLang has no `--no-` flags.
    flags.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    match json!(plan.kv_cache_dtype()) {
        dtype if dtype == "auto" => {}
        dtype => drop(flags.insert("kv_cache_dtype".into(), if dtype == "fp8" { json!("fp8_e4m3") } else { dtype })),
    }
    if let Some(length) = own.speculative_acceptance_length {
        let length = figure(length);
        notes.push(format!("The simulation assumed an acceptance length of {length}. Check it against SGLang's log."));
    }
    if let Some(nodes) = nodes(pool) {
        let first =
            [("nnodes", json!(nodes)), ("node_rank", json!(0)), ("dist_init_addr", json!("HEAD_ADDRESS:20000"))];
        flags.extend(first.map(|(name, value)| (name.to_owned(), value)));
        notes.push(format!(
            "A replica takes {nodes} nodes of {}. Replace HEAD_ADDRESS with the first node's address, and run this \
             command on each node with its own `--node-rank`.",
            counted((pool.settings.gpus() / nodes).into(), "GPU")
        ));
    }
    ["sglang", "serve", "--model-path", &model].map(String::from).into_iter().chain(flag_words(flags)).collect()
}
